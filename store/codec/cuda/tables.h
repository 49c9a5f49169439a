#pragma once

// The lists of work that a series of launches reads. Two places on the device serve them in turn,
// because the stream orders their uses. So a launch can read the last two.

#include <algorithm>
#include <array>

#include "kernels/cuda/codec.h"
#include "store/device/cuda/stream_work.h"

namespace tensorcas {

/// Declare it before its work, which must have ended when it is destroyed.
class Tables {
 public:
  /// Comes first. No list may have more rows than this.
  void allocate(StreamWork& work, std::size_t rows) {
    work_ = &work;
    rows_ = rows;
    for (std::byte*& place : places_) place = work.allocate<std::byte>(rows * kLargestRow);
  }

  template <class Row>
  const Row* upload(std::vector<Row> rows) {
    static_assert(sizeof(Row) <= kLargestRow);
    const auto kept = std::make_shared<std::vector<Row>>(std::move(rows));
    on_host_.push_back(kept);
    auto* place = reinterpret_cast<Row*>(places_[on_host_.size() % 2]);
    work_->to_device(place, kept->data(), kept->size());
    return place;
  }

  /// Enqueues any number of copies.
  void copy(std::span<const kernels::Piece> pieces) {
    while (!pieces.empty()) {
      const auto some = pieces.first(std::min(pieces.size(), rows_));
      kernels::copy_pieces(upload(std::vector(some.begin(), some.end())), some.size(),
                           work_->stream());
      pieces = pieces.subspan(some.size());
    }
  }

  /// Waits for the stream, after which the host's lists can go.
  void wait() {
    work_->wait();
    on_host_.clear();
  }

 private:
  static constexpr std::size_t kLargestRow = sizeof(kernels::DecodeTask);

  StreamWork* work_ = nullptr;
  std::size_t rows_ = 0;
  std::array<std::byte*, 2> places_{};
  std::vector<std::shared_ptr<void>> on_host_;
};

}  // namespace tensorcas
