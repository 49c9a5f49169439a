#include "clients/structure/conversion.h"
#include "clients/structure/load_plan.h"
#include "clients/structure/slices.h"
#include "clients/structure/structure.h"
#include "clients/structure/tensor_index.h"
#include "clients/structure/walk.h"
#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "python/bindings/module.h"
#include "python/bindings/open_snapshot.h"
#include "python/bindings/structure.h"
#include "support/large_vector.h"
#include "support/posix.h"

namespace tensorcas::python {
namespace {

using structure::Batch;
using structure::Conversion;
using structure::Excerpt;
using structure::Structure;
using structure::TensorIndex;

/// As a list, each would need an object of Python's.
struct Regions {
  std::vector<Region> all;
};

/// One region for each entry, whatever they shared.
Regions plan_apart(const OpenSnapshot& snapshot, const Entries& entries) {
  std::vector<Region> regions;
  for (auto& [layout, storage] : snapshot.get().tensors(entries)) {
    const std::uint64_t offset = std::exchange(layout.offset, 0);
    regions.push_back({storage, offset, layout.extent(), {{entries[regions.size()], layout}}});
  }
  return {std::move(regions)};
}

/// What lies within another tensor, such as the scales of a quantized one, keeps its dtype.
std::vector<Conversion> plan_conversions(const OpenSnapshot& snapshot, Structure& whole,
                                         const Excerpt& excerpt, const Layout& to) {
  std::set<std::size_t> entries;
  for (const auto& [key, entry] : structure::tensors_in(whole.at({}))) {
    if (excerpt.tensors.contains(entry)) entries.insert(entry);
  }
  return structure::plan_conversions(snapshot.get(), in_order(entries), to.dtype);
}

/// Small regions that each hold one dense tensor and nothing else, all with one layout and device.
struct Lookalikes {
  std::string device;
  Layout layout;
  std::vector<std::size_t> regions{};  ///< Their positions.
  Entries entries{};
};

std::vector<Lookalikes> find_lookalikes(const OpenSnapshot& snapshot, const Regions& regions) {
  constexpr std::uint64_t kSmall = 64 << 10;
  using Sizes = std::vector<std::int64_t>;
  std::map<std::tuple<std::string, std::string, std::uint32_t, Sizes, Sizes>, Lookalikes,
           std::less<>>
      groups;
  for (std::size_t i = 0; i < regions.all.size(); ++i) {
    const Region& region = regions.all[i];
    const auto& [entry, layout] = region.members.front();
    if (region.members.size() > 1 || region.size == 0 || region.size > kSmall ||
        layout.offset != 0 || layout.conjugated || layout.negated || !layout.is_dense())
      continue;
    const std::string& device = snapshot.get().entries().at(entry).device;
    const auto key =
        std::tie(device, layout.dtype.name, layout.dtype.size, layout.shape, layout.strides);
    auto group = groups.find(key);
    if (group == groups.end()) group = groups.emplace(key, Lookalikes{device, layout}).first;
    group->second.regions.push_back(i);
    group->second.entries.push_back(entry);
  }
  std::vector<Lookalikes> found;
  for (auto& [key, group] : groups) {
    if (group.regions.size() > 1) found.push_back(std::move(group));
  }
  return found;
}

/// A buffer is new memory for its region, or empty to leave that unread. For host memory, its
/// address is enough.
void read_regions(OpenSnapshot& snapshot, const Regions& regions,
                  const std::vector<std::variant<std::uintptr_t, ConstBuffer>>& buffers) {
  std::vector<StorageRead> reads;
  reserve_large(reads, regions.all.size());
  for (std::size_t i = 0; i < regions.all.size(); ++i) {
    const auto* address = std::get_if<std::uintptr_t>(&buffers.at(i));
    const MutableBuffer into =
        address != nullptr ? MutableBuffer{reinterpret_cast<void*>(*address), regions.all[i].size}
                           : writable(std::get<ConstBuffer>(buffers[i]));
    if (into.size == 0) continue;
    reads.push_back({regions.all[i].storage, regions.all[i].offset, into, true});
    snapshot.count_read(into.size);
  }
  snapshot.get().reader().read(reads);
}

/// A buffer is new memory for its tensor alone, from its first element to its last.
void read_extents(OpenSnapshot& snapshot, const std::vector<const StoredTensor*>& tensors,
                  const std::vector<ConstBuffer>& buffers) {
  std::vector<StorageRead> reads;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    reads.push_back(
        {tensors[i]->storage, tensors[i]->layout.offset, writable(buffers.at(i)), true});
    snapshot.count_read(buffers[i].size);
  }
  snapshot.get().reader().read(reads);
}

void bind_contents(nb::module_& module) {
  nb::class_<NameRecord>(module, "NameRecord")
      .def_prop_ro("name", [](const NameRecord& self) { return self.name.text; })
      .def_ro("address", &NameRecord::address)
      .def_ro("saved_at_ns", &NameRecord::saved_at_ns)
      .def_ro("logical_bytes", &NameRecord::logical_bytes)
      .def_ro("stored_bytes", &NameRecord::stored_bytes)
      .def_ro("meta", &NameRecord::meta);
  nb::class_<Entry>(module, "Entry")
      .def_ro("key", &Entry::key)
      .def_ro("tensor", &Entry::tensor)
      .def_ro("alias_group", &Entry::alias_group)
      .def_ro("device", &Entry::device);
  nb::class_<StoredTensor>(module, "StoredTensor")
      .def_ro("layout", &StoredTensor::layout, kCopy)
      .def_ro("storage", &StoredTensor::storage);
  nb::class_<Region::Member>(module, "Member")
      .def_ro("entry", &Region::Member::entry)
      .def_ro("layout", &Region::Member::layout, kCopy);
  nb::class_<Region>(module, "Region")
      .def_ro("size", &Region::size)
      .def_ro("members", &Region::members, kCopy);
  nb::class_<Regions>(module, "Regions")
      .def("__len__", [](const Regions& self) { return self.all.size(); })
      .def("__getitem__", [](const Regions& self, std::size_t i) { return self.all.at(i); });
  nb::class_<Lookalikes>(module, "Lookalikes")
      .def_ro("device", &Lookalikes::device)
      .def_ro("layout", &Lookalikes::layout, kCopy)
      .def_ro("regions", &Lookalikes::regions)
      .def_ro("entries", &Lookalikes::entries);
  nb::class_<Conversion>(module, "Conversion")
      .def_ro("source", &Conversion::source, kCopy)
      .def_ro("region", &Conversion::region, kCopy);
  nb::class_<structure::Span>(module, "Span")
      .def(nb::init<std::int64_t, std::int64_t, std::int64_t>(), "start"_a, "count"_a, "step"_a);
}

}  // namespace

void bind_snapshot(nb::module_& module) {
  bind_contents(module);
  bind_structure(module);
  bind_load_plan(module);
  module.def("advise_huge_pages",
             [](ConstBuffer memory) { advise_huge_pages(host_bytes(memory)); });
  using Self = const OpenSnapshot&;
  nb::class_<OpenSnapshot>(module, "Snapshot")
      .def(
          "__init__",
          [](OpenSnapshot* self, const Store& store, const std::string& name) {
            new (self) OpenSnapshot(store.open(name, python_hooks()));
          },
          NoGil())
      .def("close", &OpenSnapshot::close)
      .def("record", [](Self self) { return self.get().record(); })
      .def("entry_count", [](Self self) { return self.get().entries().size(); })
      .def("entries", [](Self self) { return self.get().entries(); })
      .def("device_of",
           [](Self self, const Region& region) {
             return self.get().entries().at(region.members.front().entry).device;
           })
      .def(
          "sound_entries", [](Self self) { return self.get().sound_entries(); }, NoGil())
      .def(
          "structure",
          [](Self self, const std::vector<KeyPath>& wanted) {
            return Structure(self.get(), wanted);
          },
          NoGil())
      .def(
          "tensors", [](Self self, const Entries& of) { return self.get().tensors(of); }, NoGil())
      .def(
          "plan", [](Self self, const Entries& of) { return Regions{self.get().plan(of)}; },
          NoGil())
      .def("plan_apart", plan_apart, NoGil())
      .def("find_lookalikes", find_lookalikes, NoGil())
      .def("plan_conversions", plan_conversions, NoGil())
      .def(
          "tensor_index",
          [](Self self, const KeyPath& root) { return TensorIndex(self.get(), root); }, NoGil())
      .def("read_bytes", &OpenSnapshot::read_bytes)
      .def("read_stored_bytes", [](Self self) { return self.get().reader().read_bytes(); })
      .def(
          "read_slice",
          [](OpenSnapshot& self, const StoredTensor& tensor,
             const std::vector<structure::Span>& spans, ConstBuffer into) {
            self.slices().read(self.get().reader(), tensor, spans, host_bytes(into));
            self.count_read(into.size);
          },
          NoGil())
      .def("read_regions", read_regions, NoGil())
      .def("read_extents", read_extents, NoGil())
      .def(
          "read_batch",
          [](OpenSnapshot& self, const Batch& batch, ConstBuffer scratch) {
            batch.read(self.get().reader(), host_bytes(scratch).data());
            for (const Batch::Read& read : batch.reads) self.count_read(read.into.size);
          },
          NoGil());
}

}  // namespace tensorcas::python
