#include "clients/diff/comparison.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "clients/diff/numbers.h"
#include "clients/structure/values.h"
#include "support/parallel.h"
#include "support/unless_damaged.h"

namespace tensorcas {
namespace {

/// Elements are decoded so many at a time, and a thread takes so many.
constexpr std::size_t kDecodedAtOnce = 512;
constexpr std::size_t kElementsPerTask = std::size_t{1} << 17;

bool have_equal_bits(const std::byte* a, const std::byte* b, std::size_t width) {
  if (width == 2) return std::memcmp(a, b, 2) == 0;  // With a constant size it is no call.
  if (width == 4) return std::memcmp(a, b, 4) == 0;
  return std::memcmp(a, b, width) == 0;
}

struct Tally {
  std::uint64_t changed = 0;
  std::uint64_t new_nans = 0;
  double largest = 0;
  double squared_distance = 0;
  double squared_norm = 0;

  void add(const Tally& other) {
    changed += other.changed;
    new_nans += other.new_nans;
    largest = std::max(largest, other.largest);
    squared_distance += other.squared_distance;
    squared_norm += other.squared_norm;
  }
};

class Comparison {
 public:
  Comparison(Reader& reader, const StoredTensor& before, const StoredTensor& after)
      : reader_(reader),
        before_{before, Values(reader, before), Numbers::of(before.layout.dtype)},
        after_{after, Values(reader, after), Numbers::of(after.layout.dtype)},
        same_dtype_(before.layout.dtype == after.layout.dtype),
        numeric_(before_.numbers.decode != nullptr && after_.numbers.decode != nullptr &&
                 before_.numbers.parts == after_.numbers.parts) {}

  void run(bool is_quick, ChangedTensor& result) {
    if (result.before.shape != result.after.shape || !(same_dtype_ || numeric_)) return;
    result.compared = true;
    result.elements = before_.values.size() / before_.width();
    const std::vector<bool> equal = equal_chunks();
    for_each_window(equal, /*of_equal=*/false, [&](std::uint64_t first, std::uint64_t end) {
      compare(before_.read(first, end), after_.read(first, end));
    });
    result.changed_elements = total_.changed;
    result.new_nans = total_.new_nans;
    if (!numeric_) return;
    result.largest_difference = total_.largest;

    const auto read_the_rest = [&] {
      for_each_window(equal, /*of_equal=*/true, [&](std::uint64_t first, std::uint64_t end) {
        const ByteSpan both = before_.read(first, end);
        compare(both, both);
      });
      return true;
    };
    const bool shares_chunks = std::ranges::find(equal, true) != equal.end();
    if (!shares_chunks || (!is_quick && unless_damaged(read_the_rest)))
      result.movement = {std::sqrt(total_.squared_distance), std::sqrt(total_.squared_norm)};
  }

 private:
  struct Side {
    const StoredTensor& tensor;
    Values values;
    Numbers numbers;
    Bytes window{};

    std::size_t width() const { return tensor.layout.dtype.size; }
    ByteSpan read(std::uint64_t first, std::uint64_t end) {
      window.resize((end - first) * width());
      values.read(first * width(), window);
      return window;
    }
  };

  std::vector<bool> equal_chunks() {
    if (!same_dtype_ || kChunkSize % before_.width() != 0 || !before_.values.is_verbatim() ||
        !after_.values.is_verbatim()) {
      return {};
    }
    const std::vector<Node> storages =
        reader_.nodes({{before_.tensor.storage, after_.tensor.storage}});
    if (storages[0].kind != "storage" || storages[1].kind != "storage") return {};  // Sharded.
    std::vector<bool> equal(std::min(storages[0].children.size(), storages[1].children.size()));
    for (std::size_t i = 0; i < equal.size(); ++i)
      equal[i] = storages[0].children[i] == storages[1].children[i];
    return equal;
  }

  /// Passes on the ranges of elements whose chunks are equal, or else those whose chunks are not.
  template <class Take>
  void for_each_window(const std::vector<bool>& equal, bool of_equal, const Take& take) const {
    const std::uint64_t width = before_.width();
    const std::uint64_t elements = before_.values.size() / width;
    const std::uint64_t step = std::max<std::uint64_t>(kChunkSize / width, 1);
    const auto is_wanted = [&](std::uint64_t at) {
      return (at / step < equal.size() && equal[at / step]) == of_equal;
    };
    for (std::uint64_t first = 0, end = 0; first < elements; first = end) {
      end = first + step;
      if (!is_wanted(first)) continue;
      while (end < elements && is_wanted(end) && (end - first) * width < Values::kWindow)
        end += step;
      take(first, std::min(end, elements));
    }
  }

  /// The tallies are added in order, so the sums do not depend on the number of threads.
  void compare(ByteSpan was, ByteSpan is) {
    const std::size_t count = was.size() / before_.width();
    std::vector<Tally> tallies((count + kElementsPerTask - 1) / kElementsPerTask);
    parallel_ranges(count, kElementsPerTask, 0, [&](IndexRange range, int /*worker*/) {
      for (std::size_t at = range.begin; at < range.end; at += kDecodedAtOnce) {
        tallies[range.begin / kElementsPerTask].add(
            tally_of(&was[at * before_.width()], &is[at * after_.width()],
                     std::min(kDecodedAtOnce, range.end - at)));
      }
    });
    for (const Tally& tally : tallies) total_.add(tally);
  }

  Tally tally_of(const std::byte* was, const std::byte* is, std::size_t count) const {
    Tally tally;
    const std::size_t width = before_.width();
    for (std::size_t i = 0; same_dtype_ && i < count; ++i)
      tally.changed += have_equal_bits(was + i * width, is + i * width, width) ? 0 : 1;
    if (!numeric_) return tally;

    const std::size_t parts = before_.numbers.parts;
    double old_parts[2 * kDecodedAtOnce];
    double new_parts[2 * kDecodedAtOnce];
    before_.numbers.decode(was, count * parts, old_parts);
    after_.numbers.decode(is, count * parts, new_parts);
    for (std::size_t i = 0; i < count * parts; i += parts) {
      const double old_real = old_parts[i];
      const double new_real = new_parts[i];
      const double old_imaginary = parts == 2 ? old_parts[i + 1] : 0;
      const double new_imaginary = parts == 2 ? new_parts[i + 1] : 0;
      const bool was_nan = std::isnan(old_real) || std::isnan(old_imaginary);
      const bool is_nan = std::isnan(new_real) || std::isnan(new_imaginary);
      // An infinity that stays has not moved.
      double distance = old_real == new_real ? 0 : std::abs(new_real - old_real);
      if (old_imaginary != new_imaginary)
        distance = std::hypot(distance, new_imaginary - old_imaginary);
      if (!same_dtype_ && distance != 0 && !(was_nan && is_nan)) ++tally.changed;
      if (is_nan && !was_nan) ++tally.new_nans;
      if (was_nan || is_nan) continue;
      const double square = old_real * old_real + old_imaginary * old_imaginary;
      tally.largest = std::max(tally.largest, distance);
      tally.squared_distance += distance * distance;
      tally.squared_norm += std::isinf(square) ? 0 : square;
    }
    return tally;
  }

  Reader& reader_;
  Side before_;
  Side after_;
  bool same_dtype_;
  bool numeric_;
  Tally total_;
};

}  // namespace

void compare_tensors(Reader& reader, const StoredTensor& before, const StoredTensor& after,
                     bool is_quick, ChangedTensor& result) {
  Comparison(reader, before, after).run(is_quick, result);
}

std::uint64_t count_nans(Reader& reader, const StoredTensor& tensor) {
  const DType& dtype = tensor.layout.dtype;
  const Numbers numbers = Numbers::of(dtype);
  const bool may_have_some = numbers.parts == 2 || dtype.name.find("float") != std::string::npos;
  if (numbers.decode == nullptr || !may_have_some) return 0;
  std::uint64_t nans = 0;
  Values(reader, tensor).for_each_window([&](ByteSpan bytes) {
    double parts[2 * kDecodedAtOnce];
    for (std::size_t at = 0; at < bytes.size(); at += kDecodedAtOnce * dtype.size) {
      const std::size_t count = std::min(kDecodedAtOnce, (bytes.size() - at) / dtype.size);
      numbers.decode(&bytes[at], count * numbers.parts, parts);
      for (std::size_t i = 0; i < count * numbers.parts; i += numbers.parts)
        nans += std::isnan(parts[i]) || std::isnan(parts[i + numbers.parts - 1]) ? 1 : 0;
    }
  });
  return nans;
}

}  // namespace tensorcas
