#include "store/index/page_sums.h"

#include <unistd.h>

#include <cerrno>

#include "store/index/errors.h"
#include "support/checksum.h"

namespace tensorcas {
namespace {

void read_sums(int fd, std::size_t offset, std::span<PageSums::Sum> sums) {
  if (pread(fd, sums.data(), sums.size_bytes(), static_cast<off_t>(offset)) !=
      static_cast<ssize_t>(sums.size_bytes())) {
    throw IndexDamaged("its seal cannot be read");
  }
}

void write_sums(int fd, std::size_t offset, std::span<const PageSums::Sum> sums) {
  const ssize_t written = pwrite(fd, sums.data(), sums.size_bytes(), static_cast<off_t>(offset));
  if (written != static_cast<ssize_t>(sums.size_bytes())) check_index(written < 0 ? errno : ENOSPC);
}

}  // namespace

PageSums::PageSums(int seal_fd, std::uint64_t page_count)
    : seal_fd_(seal_fd), directory_(blocks_for(page_count)), blocks_(directory_.size()) {
  read_sums(seal_fd_, offset_of(blocks_.size()), directory_);
}

void PageSums::grow(std::uint64_t page_count) {
  while (blocks_.size() < blocks_for(page_count)) {
    blocks_.emplace_back(std::make_unique<Block>())->is_changed = true;
  }
  directory_.resize(blocks_.size());
}

void PageSums::set(std::uint64_t page, Sum sum) {
  Block& changed = block(page / kSumsInBlock);
  changed.sums[page % kSumsInBlock] = sum;
  changed.is_changed = true;
}

void PageSums::save(int seal_fd) {
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    if (!blocks_[i] || !blocks_[i]->is_changed) continue;
    write_sums(seal_fd, offset_of(i), blocks_[i]->sums);
    directory_[i] = blocks_[i]->own_sum();
    blocks_[i]->is_changed = false;
  }
  write_sums(seal_fd, offset_of(blocks_.size()), directory_);
}

PageSums::Sum PageSums::Block::own_sum() const {
  return static_cast<Sum>(checksum(std::as_bytes(std::span(sums))));
}

PageSums::Block& PageSums::block(std::size_t number) {
  if (!blocks_[number]) {
    auto loaded = std::make_unique<Block>();
    read_sums(seal_fd_, offset_of(number), loaded->sums);
    if (loaded->own_sum() != directory_[number]) throw IndexDamaged("its seal is damaged");
    blocks_[number] = std::move(loaded);
  }
  return *blocks_[number];
}

}  // namespace tensorcas
