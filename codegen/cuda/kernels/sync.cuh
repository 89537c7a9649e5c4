#pragma once

#include "codegen/cuda/kernels/numbers.cuh"

// Threads, barriers and asynchronous copies.
namespace vlmc {

inline constexpr u32 kAllLanes = 0xFFFFFFFF;

inline int Lane() { return static_cast<int>(threadIdx.x) % 32; }
// The shuffle tells the compiler that the value is the same across the warp.
inline int Warp() { return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x) / 32, 0); }
inline int Block() { return static_cast<int>(blockIdx.x); }

// The sum over each aligned run of kLanes lanes, in a fixed order.
template <int kLanes, typename T>
T SumOfLanes(T value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

template <int kLanes>
float MaxOfLanes(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// One warp sets `sums[i]` to the total of `count_of(0)` to `count_of(i - 1)`.
template <int kSums, typename CountOf>
void PrefixSums(int (&sums)[kSums], CountOf&& count_of) {
  int before = 0;
#pragma unroll
  for (int first = 0; first < kSums; first += 32) {
    const int index = first + Lane();
    const int own = index < kSums - 1 ? count_of(index) : 0;
    int sum = own;
#pragma unroll
    for (int distance = 1; distance < Min(kSums, 32); distance *= 2) {
      const int lower = __shfl_up_sync(kAllLanes, sum, distance);
      if (Lane() >= distance) sum += lower;
    }
    if (index < kSums) sums[index] = before + sum - own;
    before += __shfl_sync(kAllLanes, sum, 31);
  }
}

// The last of `count` indices whose `start_of`, which never falls, is at most `place`; or else 0.
template <typename StartOf>
int LastStartingBy(int place, int count, StartOf&& start_of) {
  int index = 0;
  for (int end = count; end - index > 1;) {
    const int middle = (index + end) / 2;
    (start_of(middle) <= place ? index : end) = middle;
  }
  return index;
}

// Programmatic dependent launch. Until it has waited, a kernel reads only weights, the job's inputs and what earlier
// jobs wrote, and writes no global memory. Every kernel waits, so the wait also covers all the steps before the last.
inline void LetNextStepStart() { asm volatile("griddepcontrol.launch_dependents;"); }
inline void WaitForEarlierSteps() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

template <typename Layout, int kLaunchBytes>
Layout& SharedMemory() {
  static_assert(sizeof(Layout) <= kLaunchBytes, "codegen reserved too little shared memory");
  extern __shared__ __align__(1024) u8 shared_bytes[];
  return *reinterpret_cast<Layout*>(shared_bytes);
}

inline u32 SharedAddress(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

// The same place in another block of the cluster.
inline u32 PeerAddress(const void* pointer, int rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(SharedAddress(pointer)), "r"(rank));
  return address;
}

template <typename T>
T* PeerPointer(T* pointer, int rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(pointer) : "r"(rank));
  return pointer;
}

// Synchronises all threads of a cluster of kBlocks blocks.
template <int kBlocks>
void SyncCluster() {
  if constexpr (kBlocks == 1) {
    __syncthreads();
  } else {
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
  }
}

template <int kThreads>
void SyncThreadsOf(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
}

// Counts towards that barrier without waiting for it.
template <int kThreads>
void SignalThreadsOf(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
}

// Orders this thread's accesses to shared memory before those of the copy engine and the tensor cores.
inline void FenceAsyncProxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A phase ends when all arrivals are in and all expected bytes have landed.
struct Barrier {
  u64 state;

  void Init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(SharedAddress(this)), "r"(arrivals) : "memory");
  }
  static void PublishInit() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

  void Arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SharedAddress(this)) : "memory"); }
  void ArriveAt(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(PeerAddress(this, rank)) : "memory");
  }
  void ArriveExpecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(SharedAddress(this)), "r"(bytes)
                 : "memory");
  }
  // Returns once the phase of that parity has ended. A new barrier counts as having ended phase 1.
  void Wait(int parity) {
    asm volatile(
        "{\n.reg .pred done;\nretry:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra retry;\n}" ::"r"(SharedAddress(this)),
        "r"(parity)
        : "memory");
  }
};

// A place in a ring of buffers, with the parity of its barriers.
template <int kSlots>
struct RingCursor {
  int slot = 0;
  int parity = 0;

  void Advance() {
    if (++slot < kSlots) return;
    slot = 0;
    parity ^= 1;
  }
  void Skip(int count) {
    parity ^= (slot + count) / kSlots % 2;
    slot = (slot + count) % kSlots;
  }
};

// Data that a step reads once should not push activations and code out of the L2 cache.
enum class Reuse { kNone, kSome };

// Addresses and size are multiples of 16.
template <Reuse kReuse>
void CopyAsync(void* to, const void* from, int bytes, Barrier& landed) {
  u64 policy;
  if constexpr (kReuse == Reuse::kNone) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(SharedAddress(to)),
      "l"(from), "r"(bytes), "r"(SharedAddress(&landed)), "l"(policy)
      : "memory");
}

inline void PrefetchToL2(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

// Stores into another block's shared memory, counting the bytes on its barrier.
inline void SendToPeer(float2* to, float2 value, Barrier& landed, int rank) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::"r"(
                   PeerAddress(to, rank)),
               "f"(value.x), "f"(value.y), "r"(PeerAddress(&landed, rank))
               : "memory");
}

struct alignas(64) TensorMap {
  u64 opaque[16];

  void Prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }

  // Copies a box to the same place in each of the cluster's first kBlocks blocks.
  template <int kBlocks>
  void CopyBox(void* to, int column, int row, Barrier& landed) const {
    if constexpr (kBlocks == 1) {
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::
              "r"(SharedAddress(to)),
          "l"(this), "r"(column), "r"(row), "r"(SharedAddress(&landed))
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
          " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(SharedAddress(to)),
          "l"(this), "r"(column), "r"(row), "r"(SharedAddress(&landed)), "h"(static_cast<u16>((1 << kBlocks) - 1))
          : "memory");
    }
  }
};

}  // namespace vlmc
