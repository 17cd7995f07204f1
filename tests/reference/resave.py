"""Loads a checkpoint with whichever transformers is on the path, quantizes it if asked to, and saves it again."""

import argparse
import json

import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("folder")
    parser.add_argument("--bitsandbytes", type=json.loads, help="the arguments of BitsAndBytesConfig, as JSON")
    parser.add_argument("--shard", default="5GB")
    args = parser.parse_args()
    if args.bitsandbytes:  # with no dtype given, transformers 4 turns the other tensors into F16
        settings = transformers.BitsAndBytesConfig(**args.bitsandbytes)  # type: ignore[no-untyped-call]
        options = {"quantization_config": settings, "device_map": "cpu"}
    else:
        options = {"dtype": "auto"}
    model = transformers.AutoModelForCausalLM.from_pretrained(args.source, **options)
    model.save_pretrained(args.folder, max_shard_size=args.shard)


if __name__ == "__main__":
    main()
