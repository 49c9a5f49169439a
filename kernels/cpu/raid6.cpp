#include "kernels/cpu/raid6.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/raid6.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void add_to_raid6(const Shards& shards, const ProductTable& weight, std::byte* p_row,
                  std::byte* q_row) {
  const hn::CappedTag<std::uint8_t, 64> d;
  const hn::RebindToSigned<decltype(d)> signed_d;
  const auto polynomial = hn::Set(d, 0x1d);
  const auto doubled = [&](auto x) HWY_ATTR {
    const auto overflows = hn::RebindMask(d, hn::Lt(hn::BitCast(signed_d, x), hn::Zero(signed_d)));
    return hn::Xor(hn::Add(x, x), hn::IfThenElseZero(overflows, polynomial));
  };
  const auto weighted = [&](auto x) HWY_ATTR {
#if HWY_TARGET == HWY_SCALAR
    return hn::Set(d, weight[hn::GetLane(x) % 16] ^ weight[16 + hn::GetLane(x) / 16]);
#else
    return hn::Xor(
        hn::TableLookupBytes(hn::LoadDup128(d, weight.data()), hn::And(x, hn::Set(d, 15))),
        hn::TableLookupBytes(hn::LoadDup128(d, &weight[16]), hn::ShiftRight<4>(x)));
#endif
  };
  const auto add_to = [&](std::byte* row, auto x) HWY_ATTR {
    auto* lanes = reinterpret_cast<std::uint8_t*>(row);
    hn::StoreU(hn::Xor(hn::LoadU(d, lanes), x), d, lanes);
  };

  const auto* first = reinterpret_cast<const std::uint8_t*>(shards.first);
  const std::size_t count = shards.count;
  const std::size_t stride = shards.stride;
  for (std::size_t at = 0, size = shards.size; at < size; at += hn::Lanes(d)) {
    auto p = hn::LoadU(d, first + (count - 1) * stride + at);
    auto q = p;
    for (std::size_t i = count - 1; i-- > 0;) {
      const auto shard = hn::LoadU(d, first + i * stride + at);
      p = hn::Xor(p, shard);
      q = hn::Xor(doubled(q), shard);
    }
    add_to(p_row + at, p);
    add_to(q_row + at, weighted(q));
  }
}

}  // namespace tensorcas::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorcas::kernels {

HWY_EXPORT(add_to_raid6);

void add_to_raid6(const Shards& shards, const ProductTable& weight, std::byte* p, std::byte* q) {
  HWY_DYNAMIC_DISPATCH(add_to_raid6)(shards, weight, p, q);
}

}  // namespace tensorcas::kernels
#endif
