# Installing, and the Debian package.

VERSION := $(shell sed -n 's/.*MOE_VERSION "\(.*\)"/\1/p' proto/names.h)
PLUGIN := share/nvim/site/pack/moe/start/moe

# Each is SOURCE:PLACE, under PREFIX. In units and manual pages, @NAME@ is filled in.
placed = $(foreach file,$(1),$(file):$(3)/$(file:$(2)/%=%))
PROGRAMS = $(call placed,$(BUILD)/moed $(BUILD)/moe,$(BUILD),bin)
FILLED = $(call placed,$(wildcard systemd/user/*),systemd,share/systemd) \
	$(call placed,$(wildcard systemd/system/*),systemd,lib/systemd) \
	$(call placed,$(BUILD)/man/moe.1 $(BUILD)/man/moed.1,$(BUILD)/man,share/man/man1) \
	docs/man/moed.conf.5:share/man/man5/moed.conf.5
COPIED = systemd/sysusers.conf:lib/sysusers.d/moe.conf \
	client/completion/moe.bash:share/bash-completion/completions/moe \
	client/completion/moe.zsh:share/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)/_moe \
	client/completion/moe.fish:share/fish/vendor_completions.d/moe.fish \
	$(call placed,$(wildcard $(addprefix client/editors/nvim/,plugin/* lua/moe/* doc/*)),client/editors/nvim,$(PLUGIN)) \
	$(call placed,$(wildcard docs/*.md docs/*.svg),docs,share/doc/moed) LICENSE:share/doc/moed/copyright \
	CHANGELOG.md:share/doc/moed/CHANGELOG.md

FILL = sed -e 's|@PREFIX@|$(PREFIX)|; s|@BINDIR@|$(PREFIX)/bin|; s|@VERSION@|$(VERSION)|' \
	-e "s|@DATE@|$$(date -u -r proto/names.h +%F)|"

$(BUILD)/man/moe.help: $(BUILD)/moe
	@mkdir -p $(@D)
	@for verb in $$($< __complete | sed '1d; s/\t.*//'); do $< help $$verb; done >$@

$(BUILD)/man/moed.help: $(BUILD)/moed
	@mkdir -p $(@D)
	@$< --help >$@

$(BUILD)/man/%.1: docs/man/%.1 $(BUILD)/man/%.help docs/man/from-help.awk
	@{ sed '/@HELP@/,$$d' $<; awk -f docs/man/from-help.awk $(word 2,$^); sed '1,/@HELP@/d' $<; } >$@

install: all ## install the programs, units, manuals, completions and Neovim plugin under PREFIX
	@set -e; root="$(DESTDIR)$(PREFIX)"; \
	for pair in $(PROGRAMS); do install -D -m 755 "$${pair%:*}" "$$root/$${pair##*:}"; done; \
	for pair in $(FILLED); do $(FILL) "$${pair%:*}" | install -D -m 644 /dev/stdin "$$root/$${pair##*:}"; done; \
	for pair in $(COPIED); do install -D -m 644 "$${pair%:*}" "$$root/$${pair##*:}"; done; \
	echo "Installed moe $(VERSION) under $$root"

uninstall: ## remove them again; models stay
	@set -e; root="$(DESTDIR)$(PREFIX)"; \
	for pair in $(PROGRAMS) $(FILLED) $(COPIED); do rm -f "$$root/$${pair##*:}"; done; \
	rm -rf "$$root/share/doc/moed" "$$root/share/nvim/site/pack/moe"

DEB ?= $(BUILD)/deb
DEB_ROOT = $(abspath $(DEB))/debian/moed

CUDA_MAJOR = $(if $(NVCC),$(shell $(NVCC) --version | sed -n 's/.*release \([0-9]*\).*/\1/p'))
DEB_GPU = $(if $(NVCC),To use an NVIDIA GPU it needs a driver for CUDA $(CUDA_MAJOR) or later.,It was built without CUDA.)

# dpkg-shlibdeps wants to be beside a debian/control, and Debian's systemd looks for user units in lib/.
deb: all ## build a package for this release of Debian or Ubuntu, in build/deb/
	@rm -rf $(DEB)/debian $(DEB)/moed_*.deb
	@$(MAKE) -s --old-file=all install PREFIX=/usr DESTDIR=$(DEB_ROOT) >/dev/null
	@install -D -m 755 -t $(DEB_ROOT)/DEBIAN systemd/deb/p*
	@set -e; cd $(DEB_ROOT); mv usr/share/systemd/user usr/lib/systemd/; rmdir usr/share/systemd; \
	strip usr/bin/*; gzip -9n usr/share/man/*/*; touch ../control; \
	depends=$$(cd ../.. && dpkg-shlibdeps -O debian/moed/usr/bin/*); \
	sed "s|@VERSION@|$(VERSION)|; s|@ARCH@|$$(dpkg --print-architecture)|; s|@SIZE@|$$(du -sk usr | cut -f1)|; \
		s|@GPU@|$(DEB_GPU)|; s#@DEPENDS@#$${depends#*=}#" $(CURDIR)/systemd/deb/control >DEBIAN/control; \
	find usr -type f | sort | xargs md5sum >DEBIAN/md5sums; chmod -R u+w,go-w,a+rX .
	@dpkg-deb --root-owner-group -Zgzip --build $(DEB_ROOT) $(DEB)
	@$(if $(filter-out 11 12,$(CUDA_MAJOR)),echo "$(DEB_GPU) Build it with CUDA 12.8 or 12.9 for drivers before 580.",:)
