#pragma once

#include "codegen/cuda/kernels/sync.cuh"

// Tensor-core instructions. In all their fragments, lane 4g + t holds rows g and g + 8, and of the result columns
// 2t and 2t + 1 of each eight: sums[4j + 2 * (row / 8) + column % 2] for the j-th eight.
namespace vlmc {

inline int FragmentRow() { return Lane() / 4; }
inline int FragmentColumn() { return Lane() % 4; }

// Four 8 x 8 matrices of 16-bit values; lane 8m + r gives the address of row r of matrix m.
template <bool kTransposed = false>
void LoadMatrices(u32 (&to)[4], const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  }
}

// The same for two matrices, whose rows the first 16 lanes give.
template <bool kTransposed = false>
void LoadMatrices(u32 (&to)[2], const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "r"(SharedAddress(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "r"(SharedAddress(row))
                 : "memory");
  }
}

// sums[0..3] += (16 x 16) x (16 x 8).
template <Half T>
void Mma(float* sums, const u32 (&a)[4], u32 b0, u32 b1) {
  if constexpr (kSame<T, bf16>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
        "%2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

// Unsigned by signed bytes, 16 deep: `a` holds rows g and g + 8.
inline void MmaBytes(int (&sums)[4], uint2 a, u32 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(b));
}

// Two of those in one instruction.
inline void MmaBytes(int (&sums)[4], uint2 a0, uint2 a1, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a0.x), "r"(a0.y), "r"(a1.x), "r"(a1.y), "r"(b0), "r"(b1));
}

// An operand of `wgmma` in shared memory. The instruction itself names each accumulator, so codegen writes it out for
// each width, as `Multiply(sums, a, b, accumulate)` for a product of 64 by `width` outputs, 32 bytes deep.
struct SharedOperand {
  u64 descriptor;

  // Rows of 128 bytes whose 16-byte chunks are swizzled by the row's index, from a 1024-byte boundary.
  static SharedOperand Swizzled(const void* start) { return {Fields(start, 16, 1024) | u64{1} << 62}; }
  // 8 x 8 matrices of 128 bytes each, with the distances between those along the depth and across it.
  static SharedOperand Blocked(const void* start, u32 depth_bytes, u32 width_bytes) {
    return {Fields(start, depth_bytes, width_bytes)};
  }
  SharedOperand operator+(u32 bytes) const { return {descriptor + bytes / 16}; }

 private:
  static u64 Fields(const void* start, u32 leading_bytes, u32 stride_bytes) {
    return (SharedAddress(start) & 0x3FFFF) / 16 | u64{leading_bytes / 16} << 16 | u64{stride_bytes / 16} << 32;
  }
};

inline void BeginWgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void CommitWgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kStillRunning>
void WaitForWgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

// Keeps the compiler from moving uses of the registers across a `wgmma` fence or wait.
template <int kCount>
void Pin(float (&values)[kCount]) {
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}
template <int kCount>
void Pin(u32 (&values)[kCount]) {
#pragma unroll
  for (u32& value : values) asm volatile("" : "+r"(value)::"memory");
}

}  // namespace vlmc
