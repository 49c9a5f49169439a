// One block encodes one chunk, as planes or as its changes from a base. What one pass hands to the
// next lies in the task's scratch memory.

#include "kernels/cuda/classes.cuh"
#include "kernels/cuda/codec.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/write_plane.cuh"

namespace tensorcas::kernels {
namespace {

/// It takes the fields of a tile, or the flags of each class.
constexpr std::uint32_t kBitStageWords = 16 * kBlockThreads + 1;
__shared__ std::uint32_t bit_stage[kBitStageWords];
__shared__ std::uint16_t sampled_exponents[kMostChangeSamples];
__shared__ std::uint8_t sampled_lengths[kMostChangeSamples];
__shared__ std::uint32_t shared_pivot;

/// A task, with its scratch memory divided.
struct Chunk {
  __device__ __forceinline__ explicit Chunk(const EncodeTask& task)
      : bytes(reinterpret_cast<const std::uint8_t*>(task.bytes)),
        base(reinterpret_cast<const std::uint8_t*>(task.base)),
        out(reinterpret_cast<std::uint8_t*>(task.scratch)),
        layout(task.layout),
        size(task.size),
        count(size / layout.width),
        room(plane_room(size, layout.width)) {}

  // Changes keep their fields where the planes would be, and the flags of their classes where a
  // plane's other bytes will be.
  __device__ std::uint8_t* plane(std::uint32_t k) const {
    return out + attempt_room(size) + k * room;
  }
  __device__ std::uint8_t* fields() const { return plane(0); }
  __device__ std::uint8_t* symbols() const { return plane(layout.width); }
  __device__ std::uint8_t* class_flags(std::uint32_t each) const {
    return plane(layout.width + 1) + each * (room / 8);
  }
  __device__ std::uint8_t* has_changed() const { return plane(layout.width + 3) + room / 8; }
  __device__ PlaneScratch scratch() const {
    return {plane(layout.width + 1), plane(layout.width + 2), plane(layout.width + 3)};
  }

  __device__ std::uint8_t* put_tail(std::uint8_t* to) const {
    return put_bytes(to, bytes + count * layout.width, size % layout.width, 0);
  }

  const std::uint8_t* bytes;
  const std::uint8_t* base;
  std::uint8_t* out;
  ElementLayout layout;
  std::uint32_t size;
  std::uint32_t count;
  std::uint32_t room;
};

template <class Element>
__device__ __forceinline__ void split_planes(const std::uint8_t* __restrict__ bytes,
                                             std::uint32_t count, std::uint8_t* __restrict__ planes,
                                             std::uint32_t room) {
#pragma unroll 4
  for (std::uint32_t first = 4 * threadIdx.x; first < count; first += 4 * kBlockThreads) {
    Run<Element, 4> run;
    run.load(bytes, first);
#pragma unroll
    for (std::uint32_t k = 0; k < sizeof(Element); ++k) {
      Run<std::uint8_t, 4> plane;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto rotated = run.get(i) << 1 | run.get(i) >> (run.kBits - 1);
        plane.set(i, static_cast<std::uint32_t>(rotated >> (8 * k)));
      }
      plane.store(planes + k * room, first);
    }
  }
}

__device__ __forceinline__ std::uint32_t encode_planes(const Chunk& chunk) {
  const std::uint32_t width = chunk.layout.width;
  with_element(width, [&](auto element) {
    split_planes<decltype(element)>(chunk.bytes, chunk.count, chunk.plane(0), chunk.room);
  });
  __syncthreads();
  std::uint8_t* out = put_number(chunk.out, width, 1);
  for (std::uint32_t k = 0; k < width; ++k) {
    const std::uint32_t low_bits = k + 1 == width ? chunk.layout.bits_below_exponent() : 0;
    out = put_plane<true>(out, chunk.plane(k), chunk.count, low_bits, chunk.scratch());
  }
  const auto size = static_cast<std::uint32_t>(chunk.put_tail(out) - chunk.out);
  return size <= worthwhile_size(chunk.size) ? size : 0;
}

__device__ __forceinline__ std::uint32_t bit_width(std::uint32_t value) {
  return 32 - __clz(static_cast<int>(value));
}

__device__ __forceinline__ std::uint32_t bit_width(std::uint64_t value) {
  return 64 - __clzll(static_cast<long long>(value));
}

/// How one element differs from the base's.
template <class Value>
struct Change {
  __device__ __forceinline__ Change(Value element, Value base, ElementLayout layout) {
    const Value sign = Value{1} << (layout.bits() - 1);
    const Value flip = layout.exponent_bits > 0 ? (element ^ base) & sign : 0;
    const Value difference = (element ^ flip) - base;
    const bool is_negative = (difference & sign) != 0;
    const Value size = (is_negative ? 0 - difference : difference) & (sign | (sign - 1));
    has_flipped = flip != 0;
    length = bit_width(size);
    field = is_negative || size == 0 ? size : size ^ Value { 1 } << (length - 1);
  }

  bool has_flipped;
  std::uint32_t length;
  Value field;
};

template <class Element>
__device__ __forceinline__ void flag_changes(const std::uint8_t* __restrict__ bytes,
                                             const std::uint8_t* __restrict__ base,
                                             std::uint32_t count,
                                             std::uint8_t* __restrict__ flags) {
#pragma unroll 2
  for (std::uint32_t i = threadIdx.x; i < 4 * words_for_bits(count); i += kBlockThreads) {
    Run<Element, 8> now;
    Run<Element, 8> before;
    now.load(bytes, 8 * i);
    before.load(base, 8 * i);
    std::uint32_t differs = 0;
#pragma unroll
    for (int j = 0; j < 8; ++j) differs |= now.get(j) != before.get(j) ? 1U << j : 0;
    flags[i] = static_cast<std::uint8_t>(differs & present(8 * i, count));
  }
}

/// `changes` counts the flags that are set.
__device__ __forceinline__ std::uint32_t find_pivot(const Chunk& chunk, Flags flags, Scan changes) {
  const std::uint32_t step = change_sample_step(changes.total);
  const auto element_at = [&](const std::uint8_t* array, std::uint32_t index) {
    return with_element(chunk.layout.width, [&](auto element) -> std::uint64_t {
      return reinterpret_cast<const decltype(element)*>(array)[index];
    });
  };
  const Share share(words_for_bits(flags.count));
  std::uint32_t sample = (changes.before + step - 1) / step;
  for (std::uint32_t word = share.begin, rank = changes.before; word < share.end; ++word) {
    std::uint32_t bits = flags.words[word];
    const std::uint32_t end = rank + __popc(bits);
    for (; sample * step < end; ++sample) {
      for (; rank < sample * step; ++rank) bits &= bits - 1;
      const std::uint32_t index = 32 * word + lowest_one(bits);
      const std::uint64_t before = element_at(chunk.base, index);
      sampled_exponents[sample] = static_cast<std::uint16_t>(chunk.layout.exponent_of(before));
      sampled_lengths[sample] = static_cast<std::uint8_t>(
          Change(element_at(chunk.bytes, index), before, chunk.layout).length);
    }
    rank = end;
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    shared_pivot = choose_pivot(chunk.layout, (changes.total + step - 1) / step, sampled_exponents,
                                sampled_lengths);
  }
  __syncthreads();
  return shared_pivot;
}

/// The bits that a mask selects, moved together.
__device__ __forceinline__ std::uint32_t extract_bits(std::uint32_t bits, std::uint32_t mask) {
  std::uint32_t extracted = 0;
  for (bits &= mask; bits != 0; bits &= bits - 1) {
    extracted |= 1U << __popc(mask & ~bits & (bits - 1));
  }
  return extracted;
}

TENSORCAS_PASS std::uint8_t* put_classes(std::uint8_t* out, const Chunk chunk, Flags flags,
                                         std::uint32_t pivot) {
  static_assert(kMostClasses == 6);
  const auto appender = [&](std::uint32_t each) {
    return Appender(bit_stage + each * (kBlockThreads + 1), chunk.class_flags(each));
  };
  Appender arrays[] = {appender(0), appender(1), appender(2),
                       appender(3), appender(4), appender(5)};
  for (std::uint32_t tile = 0; tile < chunk.count; tile += kPlaneTile) {
    const std::uint32_t first = tile + 32 * threadIdx.x;
    const Classes classes(chunk.base, chunk.layout, pivot, kMostClasses, first, chunk.count);
    const std::uint32_t changed = first < chunk.count ? flags.words[first / 32] : 0;
    Scan scans[kMostClasses];
    classes.count(scans);
#pragma unroll
    for (std::uint32_t each = 0; each < kMostClasses; ++each) {
      BitWriter writer = arrays[each].bits_after(scans[each].before);
      writer.put(extract_bits(changed, classes.members(each)), __popc(classes.members(each)));
      writer.finish();
    }
    __syncthreads();
#pragma unroll
    for (std::uint32_t each = 0; each < kMostClasses; ++each) arrays[each].flush(scans[each].total);
  }
#pragma unroll
  for (std::uint32_t each = 0; each < kMostClasses; ++each) {
    const std::uint32_t members = arrays[each].finish();
    __syncthreads();
    out = put_flags(put_number(out, members, 4), chunk.class_flags(each), members);
  }
  return out;
}

/// Gathers the symbol and the field of each change. Returns how many bits the fields have.
template <class Element>
TENSORCAS_PASS std::uint32_t describe_changes(const Chunk chunk, std::uint32_t pivot) {
  constexpr int kCount = kFieldsInARun<Element>;
  constexpr std::uint32_t kOneBit = 1U << 13;  // More than the changes in any tile.
  const ElementLayout layout = layout_of<Element>(chunk.layout);
  Appender symbols(byte_stage, chunk.symbols());
  Appender fields(bit_stage, chunk.fields());
  for (std::uint32_t tile = 0; tile < chunk.count; tile += kCount * kBlockThreads) {
    const std::uint32_t first = tile + kCount * threadIdx.x;
    const auto* flags = reinterpret_cast<const std::uint32_t*>(chunk.has_changed());
    const std::uint32_t changed =
        first < chunk.count ? flags[first / 32] >> (first % 32) & ((1U << kCount) - 1) : 0;
    Run<Element, kCount> run;          // The elements, and then their fields.
    Run<std::uint16_t, kCount> notes;  // Each has a symbol, and above it a length.
    std::uint32_t own = 0;
    if (changed != 0) {
      Run<Element, kCount> before;
      run.load(chunk.bytes, first);
      before.load(chunk.base, first);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if ((changed >> i & 1) == 0) continue;
        const Change change(run.get(i), before.get(i), layout);
        const std::uint32_t surprise =
            change.length - expected_bits(layout, pivot, exponent_of(layout, before.get(i)));
        run.set(i, change.field);
        notes.set(i,
                  change.length << 8 | (change.has_flipped ? kFlipped : 0) | surprise % kFlipped);
        own += change.length * kOneBit + 1;
      }
    }
    const Scan scan = prefix_sum(own);
    if (changed != 0) {
      std::uint8_t* symbol = symbols.bytes_after(scan.before % kOneBit);
      BitWriter writer = fields.bits_after(scan.before / kOneBit);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if ((changed >> i & 1) == 0) continue;
        *symbol++ = static_cast<std::uint8_t>(notes.get(i));
        writer.put(run.get(i), notes.get(i) >> 8);
      }
      writer.finish();
    }
    __syncthreads();
    symbols.flush(scan.total % kOneBit * 8);
    fields.flush(scan.total / kOneBit);
  }
  symbols.finish();
  const std::uint32_t field_bits = fields.finish();
  __syncthreads();
  return field_bits;
}

__device__ __forceinline__ std::uint32_t encode_changes(const Chunk& chunk) {
  for (std::uint32_t i = threadIdx.x; i < kBitStageWords; i += kBlockThreads) bit_stage[i] = 0;
  with_element(chunk.layout.width, [&](auto element) {
    flag_changes<decltype(element)>(chunk.bytes, chunk.base, chunk.count, chunk.has_changed());
  });
  __syncthreads();
  const Flags flags{reinterpret_cast<const std::uint32_t*>(chunk.has_changed()), chunk.count};
  const Scan changes = flags.count_listed(FlagCoder::kOnes);
  const std::uint32_t pivot = find_pivot(chunk, flags, changes);
  const std::uint32_t classes = choose_classes(chunk.count, changes.total, pivot);

  std::uint8_t* out = put_number(chunk.out, chunk.layout.width, 1);
  out = put_number(out, chunk.layout.exponent_bits, 1);
  out = put_number(out, pivot, 2);
  out = put_number(out, classes, 1);
  out = put_number(out, changes.total, 4);
  out = classes > 1 ? put_classes(out, chunk, flags, pivot)
                    : put_flags(put_number(out, chunk.count, 4), chunk.has_changed(), chunk.count);
  const std::uint32_t field_size =
      bytes_for_bits(with_element(chunk.layout.width, [&](auto element) {
        return describe_changes<decltype(element)>(chunk, pivot);
      }));
  out = chunk.put_tail(put_plane<true>(out, chunk.symbols(), changes.total, 0, chunk.scratch()));
  const std::uint32_t size = static_cast<std::uint32_t>(out - chunk.out) + field_size;
  if (size > chunk.size) return 0;
  put_bytes(out, chunk.fields(), field_size, 0);
  return size;
}

__global__ void __launch_bounds__(kBlockThreads, 3)
    encode_chunks_kernel(const EncodeTask* tasks, std::uint32_t* sizes) {
  const Chunk chunk(tasks[blockIdx.x]);
  std::uint32_t size = 0;
  if (chunk.base != nullptr || chunk.size >= kSmallestCompressed) {
    for (std::uint32_t i = threadIdx.x; i <= kPlaneTile / 4; i += kBlockThreads) byte_stage[i] = 0;
    size = chunk.base != nullptr ? encode_changes(chunk) : encode_planes(chunk);
  }
  if (threadIdx.x == 0) sizes[blockIdx.x] = size;
}

}  // namespace

void encode_chunks(const EncodeTask* tasks, std::size_t count, std::uint32_t* sizes,
                   cudaStream_t stream) {
  launch(encode_chunks_kernel, count, kBlockThreads, stream, tasks, sizes);
}

cudaError_t load_encode_kernel() { return load(encode_chunks_kernel); }

}  // namespace tensorcas::kernels
