/* make_fragments.cc: prints tests/fixtures/fragments.json, the layouts of mma and ldmatrix according to CuTe.
 *
 *   g++ -std=c++17 -isystem CUTLASS/include -isystem CUDA/include -isystem CUDA/include/cccl make_fragments.cc
 *
 * A table has a row for each lane, and in it a number for each value that the lane holds, in the order of its
 * registers. For mma that is the place in a column-major matrix: a is M x K, b is N x K and c is M x N. For ldmatrix it
 * is the place among the 16-bit values that the lanes point to, 8 for each. */
#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cutlass/version.h>
#include <stdio.h>

using namespace cute;

template <typename Place> static void print_table(const char *name, int values, Place place)
{
    printf(",\n\"%s\": [", name);
    for (int lane = 0; lane < 32; lane++) {
        printf("%s%s", lane ? "," : "", lane % 4 ? "" : "\n");
        for (int value = 0; value < values; value++)
            printf("%c%d", value ? ',' : '[', (int)place(lane, value));
        printf("]");
    }
    printf("]");
}

template <typename Instruction> static void print_load(const char *name)
{
    using Traits = Copy_Traits<Instruction>;
    auto source_of_bit = right_inverse(typename Traits::SrcLayout{}); /* lane + 32 * its bit */
    print_table(name, 8, [&](int lane, int value) {
        int source = source_of_bit(typename Traits::DstLayout{}(lane, 16 * value));
        return source % 32 * 8 + source / 32 / 16;
    });
}

int main()
{
    using Bf16 = MMA_Traits<SM80_16x8x16_F32BF16BF16F32_TN>;
    using F16 = MMA_Traits<SM80_16x8x16_F32F16F16F32_TN>;
    static_assert(is_same_v<Bf16::ALayout, F16::ALayout> && is_same_v<Bf16::BLayout, F16::BLayout> &&
                  is_same_v<Bf16::CLayout, F16::CLayout>);
    printf("{\"cutlass\": \"%d.%d.%d\"", CUTLASS_MAJOR, CUTLASS_MINOR, CUTLASS_PATCH);
    print_table("a", 8, Bf16::ALayout{});
    print_table("b", 4, Bf16::BLayout{});
    print_table("c", 4, Bf16::CLayout{});
    print_load<SM75_U32x4_LDSM_N>("load_matrices");
    print_load<SM75_U16x8_LDSM_T>("load_matrices_transposed");
    printf("}\n");
}
