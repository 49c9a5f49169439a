#pragma once

// The geometry of sharded tensors. A box that is an array stands for its elements in row-major
// order, and its size is known not to overflow.

#include <functional>
#include <span>

#include "tensorcas/tensor.h"

namespace tensorcas {

std::uint64_t volume_of(const Box& box);
/// `b` may have more dimensions than `a`, which then spans those.
bool overlap(const Box& a, const Box& b);

/// Whether the boxes, which lie within the shape, hold each of its elements exactly once.
bool tile(std::span<const Box* const> boxes, const std::vector<std::int64_t>& shape);

/// The same box with bytes for elements, in one more dimension.
Box in_bytes(Box box, std::uint32_t element_size);

/// The boxes that, one after the other, are a range of the elements of an array of this shape.
std::vector<Box> boxes_of_range(const std::vector<std::int64_t>& shape, std::uint64_t offset,
                                std::uint64_t size);

/// Gets a run of elements: its place in one array and in the other, and its length.
using TakeRun = std::function<void(std::uint64_t from, std::uint64_t to, std::uint64_t size)>;

/// Passes on what two overlapping arrays have in common, in order and in the longest runs.
void for_each_run(const Box& from, const Box& to, const TakeRun& take);

}  // namespace tensorcas
