// One block decodes one chunk from its planes, or applies its changes to the base in place. What
// one pass hands to the next lies in the task's scratch memory.

#include "kernels/cuda/classes.cuh"
#include "kernels/cuda/codec.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/read_plane.cuh"

namespace tensorcas::kernels {
namespace {

/// The planes of a chunk, or the flags of each class and their numbers.
__shared__ const std::uint8_t* parts[8];
__shared__ std::uint32_t class_sizes[kMostClasses];

/// A task whose layout is known, with its scratch memory divided.
struct Chunk {
  __device__ __forceinline__ Chunk(const DecodeTask& task, ElementLayout elements)
      : bytes(reinterpret_cast<std::uint8_t*>(task.bytes)),
        memory(reinterpret_cast<std::uint8_t*>(task.scratch)),
        layout(elements),
        size(task.size),
        count(size / layout.width),
        room(plane_room(size, layout.width)) {}

  // Changes keep their symbols where the first plane would be, and before that the flags of their
  // classes.
  __device__ std::uint8_t* plane(std::uint32_t k) const { return memory + k * room; }
  __device__ std::uint8_t* class_flags(std::uint32_t each) const {
    return memory + each * (room / 8);
  }
  __device__ std::uint8_t* has_changed() const { return plane(layout.width + 2) + room / 8; }
  __device__ PlaneScratch scratch() const {
    return {plane(layout.width), plane(layout.width + 1), plane(layout.width + 2)};
  }

  /// It comes after the elements, whose last run reaches beyond them.
  __device__ void put_tail(const std::uint8_t* tail) const {
    __syncthreads();
    if (threadIdx.x < size % layout.width) {
      bytes[count * layout.width + threadIdx.x] = tail[threadIdx.x];
    }
  }

  std::uint8_t* bytes;
  std::uint8_t* memory;
  ElementLayout layout;
  std::uint32_t size;
  std::uint32_t count;
  std::uint32_t room;
};

template <class Element>
__device__ __forceinline__ void join_planes(std::uint8_t* bytes, std::uint32_t count) {
  constexpr std::uint32_t kBunch = 8 / sizeof(Element);
  constexpr std::uint32_t kStep = 4 * kBlockThreads;
  const std::uint8_t* planes[sizeof(Element)];
#pragma unroll
  for (std::uint32_t k = 0; k < sizeof(Element); ++k) planes[k] = parts[k];
  for (std::uint32_t first = 4 * threadIdx.x; first < count; first += kBunch * kStep) {
    std::uint32_t words[kBunch][sizeof(Element)];
#pragma unroll
    for (std::uint32_t j = 0; j < kBunch; ++j) {
      const std::uint32_t at = first + j * kStep < count ? first + j * kStep : first;
#pragma unroll
      for (std::uint32_t k = 0; k < sizeof(Element); ++k)
        words[j][k] = load_bits(planes[k], 8 * at);
    }
#pragma unroll
    for (std::uint32_t j = 0; j < kBunch; ++j) {
      Run<Element, 4> run;
      using Value = typename decltype(run)::Value;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Value rotated = 0;
#pragma unroll
        for (std::uint32_t k = 0; k < sizeof(Element); ++k) {
          rotated |= Value{words[j][k] >> (8 * i) & 0xFF} << (8 * k);
        }
        run.set(i, rotated >> 1 | rotated << (run.kBits - 1));
      }
      if (first + j * kStep < count) run.store(bytes, first + j * kStep);
    }
  }
}

__device__ __forceinline__ void decode_planes(const DecodeTask& task, Input in) {
  const ElementLayout layout{static_cast<std::uint8_t>(in.take_number(1))};
  if (!layout.is_valid()) return;
  const Chunk chunk(task, layout);
  for (std::uint32_t k = 0; k < layout.width; ++k) {
    const std::uint8_t* plane = take_plane(in, chunk.count, chunk.plane(k), chunk.scratch());
    if (plane == nullptr) return;
    if (threadIdx.x == 0) parts[k] = plane;
  }
  const std::uint8_t* tail = in.take(chunk.size % layout.width);
  if (tail == nullptr) return;
  __syncthreads();
  with_element(layout.width,
               [&](auto element) { join_planes<decltype(element)>(chunk.bytes, chunk.count); });
  chunk.put_tail(tail);
}

/// Moves the lowest bits apart, to where a mask has its ones.
__device__ __forceinline__ std::uint32_t deposit_bits(std::uint32_t bits, std::uint32_t mask) {
  std::uint32_t deposited = 0;
  for (bits &= present(0, __popc(mask)); bits != 0; bits >>= 1, mask &= mask - 1) {
    if ((bits & 1) != 0) deposited |= mask & (0 - mask);
  }
  return deposited;
}

/// Returns the flags of all classes, in the order of the elements.
TENSORCAS_PASS const std::uint8_t* take_classes(Input& in, const Chunk chunk, std::uint32_t pivot,
                                                std::uint32_t class_count) {
  if (class_count == 1) {
    if (in.take_number(4) != chunk.count) return nullptr;
    return take_flags(in, chunk.count, chunk.has_changed());
  }
  for (std::uint32_t each = 0; each < class_count; ++each) {
    const std::uint32_t members = in.take_number(4);
    if (members > chunk.count) return nullptr;
    const std::uint8_t* flags = take_flags(in, members, chunk.class_flags(each));
    if (flags == nullptr) return nullptr;
    if (threadIdx.x == 0) {
      parts[each] = flags;
      class_sizes[each] = members;
    }
  }
  std::uint32_t taken[kMostClasses] = {};
  for (std::uint32_t tile = 0; tile < chunk.count; tile += kPlaneTile) {
    const std::uint32_t first = tile + 32 * threadIdx.x;
    const Classes classes(chunk.bytes, chunk.layout, pivot, class_count, first, chunk.count);
    Scan scans[kMostClasses];
    classes.count(scans);
    std::uint32_t changed = 0;
#pragma unroll
    for (std::uint32_t each = 0; each < kMostClasses; ++each) {
      if (each >= class_count) break;
      const std::uint32_t flags =
          bits_at(parts[each], taken[each] + scans[each].before, class_sizes[each]);
      changed |= deposit_bits(flags, classes.members(each));
      taken[each] += scans[each].total;
    }
    if (first < chunk.count)
      reinterpret_cast<std::uint32_t*>(chunk.has_changed())[first / 32] = changed;
  }
  __syncthreads();
  return chunk.has_changed();
}

/// The `length` bits from `first` on. Those that lie beyond the input may be anything.
template <class Value>
__device__ __forceinline__ Value field_at(Input fields, std::uint32_t first, std::uint32_t length) {
  const auto word_at = [&](std::uint32_t bit) {
    return load_bits(fields.next, bit < 8 * fields.left ? bit : 0);
  };
  Value field = word_at(first);
  if constexpr (sizeof(Value) == 8) field |= Value{word_at(first + 32)} << 32;
  return length > 0 ? field & (~Value{0} >> (8 * sizeof(Value) - length)) : 0;
}

/// There is a symbol for each flag that is set.
template <class Element>
TENSORCAS_PASS void apply_changes(const Chunk chunk, std::uint32_t pivot, const std::uint8_t* flags,
                                  const std::uint8_t* symbols, Input fields) {
  constexpr int kCount = kFieldsInARun<Element>;
  using Value = typename Run<Element, kCount>::Value;
  const ElementLayout layout = layout_of<Element>(chunk.layout);
  std::uint32_t field_bits = 0;
  for (std::uint32_t tile = 0; tile < chunk.count; tile += kCount * kBlockThreads) {
    const std::uint32_t first = tile + kCount * threadIdx.x;
    const std::uint32_t changed = bits_at(flags, first, chunk.count) & ((1U << kCount) - 1);
    Run<Element, kCount> run;
    if (changed != 0) run.load(chunk.bytes, first);
    const Scan changes = prefix_sum(__popc(changed));

    Run<std::uint8_t, kCount> notes;  // Each has a length, and the bit of a flipped sign.
    std::uint32_t own_bits = 0;
    if (changed != 0) {
      std::uint32_t next = changes.before;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if ((changed >> i & 1) != 0) notes.set(i, symbols[next++]);
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if ((changed >> i & 1) == 0) continue;
        const std::uint32_t expected =
            expected_bits(layout, pivot, exponent_of(layout, run.get(i)));
        const std::uint32_t stated = (notes.get(i) + expected) % kFlipped;
        const std::uint32_t length = stated < layout.bits() ? stated : layout.bits();
        notes.set(i, (notes.get(i) & kFlipped) | length);
        own_bits += length;
      }
    }
    const Scan bits = prefix_sum(own_bits);
    if (changed != 0) {
      std::uint32_t next = field_bits + bits.before;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if ((changed >> i & 1) == 0) continue;
        const std::uint32_t length = notes.get(i) % kFlipped;
        const auto field = field_at<Value>(fields, next, length);
        const Value top = length > 0 ? Value{1} << (length - 1) : 0;
        const Value moved = (field & top) != 0 ? run.get(i) - field : run.get(i) + (field | top);
        run.set(i, moved ^ Value{notes.get(i) / kFlipped} << (layout.bits() - 1));
        next += length;
      }
      run.store(chunk.bytes, first);
    }
    symbols += changes.total;
    field_bits += bits.total;
  }
}

__device__ __forceinline__ void decode_changes(const DecodeTask& task, Input in) {
  ElementLayout layout;
  layout.width = static_cast<std::uint8_t>(in.take_number(1));
  layout.exponent_bits = static_cast<std::uint8_t>(in.take_number(1));
  const std::uint32_t pivot = in.take_number(2);
  const std::uint32_t class_count = in.take_number(1);
  const std::uint32_t changed = in.take_number(4);
  if (!layout.is_valid() || class_count == 0 || class_count > kMostClasses) return;
  const Chunk chunk(task, layout);

  const std::uint8_t* flags = take_classes(in, chunk, pivot, class_count);
  if (flags == nullptr || Codes{flags, 1, chunk.count}.count_escapes() != changed) return;
  const std::uint8_t* symbols = take_plane(in, changed, chunk.plane(0), chunk.scratch());
  const std::uint8_t* tail = in.take(chunk.size % layout.width);
  if (symbols == nullptr || tail == nullptr) return;
  with_element(layout.width, [&](auto element) {
    apply_changes<decltype(element)>(chunk, pivot, flags, symbols, in);
  });
  chunk.put_tail(tail);
}

__global__ void __launch_bounds__(kBlockThreads, 4) decode_chunks_kernel(const DecodeTask* tasks) {
  const DecodeTask task = tasks[blockIdx.x];
  const Input in{reinterpret_cast<const std::uint8_t*>(task.stored), task.stored_size};
  task.kind == DecodeTask::Kind::kPlanes ? decode_planes(task, in) : decode_changes(task, in);
}

}  // namespace

void decode_chunks(const DecodeTask* tasks, std::size_t count, cudaStream_t stream) {
  launch(decode_chunks_kernel, count, kBlockThreads, stream, tasks);
}

cudaError_t load_decode_kernel() { return load(decode_chunks_kernel); }

}  // namespace tensorcas::kernels
