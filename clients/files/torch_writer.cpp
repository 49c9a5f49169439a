// A snapshot as `torch.save` would have written it.
#include <algorithm>
#include <set>

#include "clients/files/convert.h"
#include "clients/files/objects.h"
#include "clients/files/parsed_file.h"
#include "clients/files/zip.h"
#include "clients/pickle/dump.h"
#include "clients/structure/values.h"
#include "tensorcas/display.h"

namespace tensorcas::files {

class TorchWriter::Pickler {
 public:
  explicit Pickler(const TorchWriter& writer)
      : snapshot_(writer.snapshot_), places_(writer.places_) {}

  Bytes pickle(Ref root) {
    return pickle::dump(root, 2, [&](Ref object) { return substitute(object); });
  }

  /// Those that pickle() referred to, by their keys.
  const std::vector<const Region*>& storages() const { return used_; }

 private:
  struct Storage {
    Ref id;
    const DTypeNames* type;  ///< Null if it is untyped.
  };

  Ref substitute(Ref object) {
    const auto* persistent = as<pickle::PersistentId>(object);
    if (persistent == nullptr || own_.contains(object)) return object;
    const auto reference = reference_in(object);
    if (!reference) {
      const std::vector<Ref>& id = elements_of(persistent->id, 3);
      return make_.global(must_be<std::string>(id[1]), must_be<std::string>(id[2]));
    }
    Ref& value = values_[reference->entry];
    return value != nullptr ? value : value = rebuild(*reference, persistent->id);
  }

  Ref rebuild(const Reference& reference, Ref persistent_id) {
    const auto& [kind, entry] = reference;
    if (kind == "plain") return tensor(entry, make_(false));
    const std::vector<Ref>& id = elements_of(persistent_id, 3);
    if (kind == "array") return array(entry, id[2]);
    if (kind == "storage") return bare_storage(entry);
    if (kind == "parameter") {
      std::vector<Ref> arguments = {tensor(entry, make_(false)), id[2], no_hooks()};
      if (as<pickle::None>(id.back()) != nullptr)
        return make_.call(utility("_rebuild_parameter"), arguments);
      arguments.push_back(id.back());
      return make_.call(utility("_rebuild_parameter_with_state"), arguments);
    }
    if (kind != "tensor" || id.size() != 5)
      throw FormatError("it holds a new kind of value; upgrade tensorcas");
    const Ref plain = tensor(entry, id[2]);
    const auto* type = as<pickle::Global>(substitute(id[3]));
    if (type != nullptr && type->module == "torch" && type->name == "Tensor" &&
        as<pickle::None>(id[4]) != nullptr) {
      return plain;
    }
    const auto& call = must_be<pickle::Call>(plain);
    return make_.call(make_.global("torch._tensor", "_rebuild_from_type_v2"),
                      {call.callee, id[3], call.arguments, id[4]});
  }

  Ref tensor(std::size_t entry, Ref requires_grad) {
    const Layout& layout = *places_[entry].layout;
    if (layout.offset % layout.dtype.size != 0) refuse(entry, "is not aligned in its storage");
    const auto [id, type] = storage(entry);
    std::vector<Ref> arguments = {id,
                                  make_(layout.offset / layout.dtype.size),
                                  make_.sizes(layout.shape),
                                  make_.sizes(layout.strides),
                                  requires_grad,
                                  no_hooks()};
    const bool is_typed = type != nullptr && type->dtype() == layout.dtype;
    if (!is_typed) arguments.push_back(make_.global("torch", layout.dtype.name));
    pickle::Dict flags;
    if (layout.conjugated) flags.items.emplace_back(make_("conj"), make_(true));
    if (layout.negated) flags.items.emplace_back(make_("neg"), make_(true));
    if (!flags.items.empty()) arguments.push_back(make_(std::move(flags)));
    return make_.call(utility(is_typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3"), arguments);
  }

  Ref bare_storage(std::size_t entry) {
    const auto& [region, layout] = places_[entry];
    const auto [id, type] = storage(entry);
    if (layout->extent() != region->size ||
        layout->dtype != (type != nullptr ? type->dtype() : DType{})) {
      refuse(entry, "is a storage that is part of another");
    }
    return id;
  }

  Ref array(std::size_t entry, Ref dtype) {
    StoredTensor stored = snapshot_.tensors({&entry, 1}).front();
    const bool is_fortran =
        stored.layout.is_dense() && std::ranges::is_sorted(stored.layout.strides);
    if (is_fortran) {
      std::ranges::reverse(stored.layout.shape);
      std::ranges::reverse(stored.layout.strides);
    }
    Values values(snapshot_.reader(), stored);
    Bytes bytes(values.size());
    values.read(0, bytes);
    const Ref state =
        make_.tuple({make_(std::int64_t{1}), make_.sizes(places_[entry].layout->shape), dtype,
                     make_(is_fortran), make_(std::move(bytes))});
    return make_.call(
        make_.global("numpy._core.multiarray", "_reconstruct"),
        {make_.global("numpy", "ndarray"), make_.sizes({0}), make_(Bytes{std::byte{'b'}})}, state);
  }

  /// A storage takes the type of its first user.
  Storage storage(std::size_t entry) {
    const auto& [region, layout] = places_[entry];
    if (const auto known = storages_.find(region); known != storages_.end()) return known->second;
    const DTypeNames* type = find_dtype(&DTypeNames::torch, layout->dtype.name);
    if (type != nullptr && (type->storage_class == nullptr || region->size % type->size != 0))
      type = nullptr;
    const Ref id = make_.persistent(
        make_.tuple({make_("storage"),
                     type != nullptr ? make_.global("torch", type->storage_class)
                                     : make_.global("torch.storage", "UntypedStorage"),
                     make_(std::to_string(used_.size())), make_(snapshot_.entries()[entry].device),
                     make_(region->size / (type != nullptr ? type->size : 1))}));
    own_.insert(id);
    used_.push_back(region);
    return storages_[region] = {id, type};
  }

  Ref utility(const char* name) { return make_.global("torch._utils", name); }
  Ref no_hooks() { return make_.call(make_.global("collections", "OrderedDict"), {}); }

  [[noreturn]] void refuse(std::size_t entry, const std::string& problem) const {
    throw FormatError("its " + quote(to_string(snapshot_.entries()[entry].key)) + " " + problem +
                      ", which a .pt file cannot hold; load it, and save a copy");
  }

  Snapshot& snapshot_;
  const std::vector<Place>& places_;
  pickle::Document document_;
  Builder make_{document_};
  std::map<std::size_t, Ref> values_;  ///< By entry.
  std::map<const Region*, Storage> storages_;
  std::set<Ref> own_;
  std::vector<const Region*> used_;
};

TorchWriter::TorchWriter(Snapshot& snapshot)
    : snapshot_(snapshot),
      regions_(snapshot.plan(snapshot.all_entries())),
      places_(snapshot.entries().size()) {
  for (const Region& region : regions_) {
    for (const Region::Member& member : region.members)
      places_[member.entry] = {&region, &member.layout};
  }
}

std::uint64_t TorchWriter::write(Ref object, const File& file, const OnWritten& on_written) {
  Pickler pickler(*this);
  ZipWriter zip(file);
  zip.add("archive/data.pkl", pickler.pickle(object));
  zip.add("archive/byteorder", bytes_of("little"));
  for (std::size_t key = 0; key < pickler.storages().size(); ++key) {
    const Region& region = *pickler.storages()[key];
    Layout layout = Layout::contiguous({}, {static_cast<std::int64_t>(region.size)});
    layout.offset = region.offset;
    zip.begin_entry("archive/data/" + std::to_string(key));
    Values(snapshot_.reader(), {layout, region.storage}).for_each_window([&](ByteSpan bytes) {
      zip.append(bytes);
      on_written(bytes.size());
    });
  }
  zip.add("archive/version", bytes_of("3\n"));
  return zip.finish();
}

}  // namespace tensorcas::files
