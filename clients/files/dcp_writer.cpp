// A snapshot as the folder that torch.distributed.checkpoint's FileSystemReader reads. Each item is
// a file of torch.save, with its tensor whole, and `.metadata` is a pickle that lists them.
#include <algorithm>

#include "clients/files/convert.h"
#include "clients/pickle/dump.h"

namespace tensorcas::files {
namespace {

constexpr const char* kDcpMetadataModule = "torch.distributed.checkpoint.metadata";

std::optional<std::size_t> dcp_tensor_in(Ref object) {
  const auto reference = reference_in(object);
  return reference && reference->is_tensor() ? std::optional(reference->entry) : std::nullopt;
}

/// DCP splits every dict into items, and each list that has a dict or a tensor in it.
bool dcp_splits(Ref object) {
  if (structure::dict_in(object) != nullptr) return true;
  const auto* list = as<pickle::List>(object);
  return list != nullptr && std::ranges::any_of(list->elements, [](Ref element) {
           return dcp_tensor_in(element) || dcp_splits(element);
         });
}

class DcpWriter {
 public:
  DcpWriter(Snapshot& snapshot, const fs::path& folder, mode_t access, const OnWritten& on_written)
      : snapshot_(snapshot),
        torch_(snapshot),
        folder_(folder),
        access_(access),
        on_written_(on_written) {}

  std::uint64_t run(Ref root) && {
    add(root, "", {});
    const Ref metadata =
        instance("Metadata", {make_(descriptions_), make_(paths_), make_(locations_)});
    const Bytes bytes = pickle::dump(metadata, 4, [](Ref object) { return object; });
    const File file = File::create(folder_ / ".metadata", /*executable=*/false, access_);
    file.write(0, bytes);
    file.sync();
    return size_ + bytes.size();
  }

 private:
  void add(Ref object, const std::string& name, const std::vector<Ref>& path) {
    if (!dcp_splits(object)) return add_item(object, name, path);
    const std::string prefix = path.empty() ? "" : name + ".";
    for (const structure::Child& child : children_of(object)) {
      const std::string text = to_string({child.key});
      std::vector<Ref> below = path;
      below.push_back(child.pickled_key != nullptr ? make_(text)
                                                   : make_(std::get<std::int64_t>(child.key)));
      add(child.value, prefix + text, below);
    }
  }

  void add_item(Ref object, const std::string& name, const std::vector<Ref>& path) {
    const std::string file_name = "__0_" + std::to_string(paths_.items.size()) + ".distcp";
    const File file = File::create(folder_ / file_name, /*executable=*/false, access_);
    const std::uint64_t size = torch_.write(object, file, on_written_);
    file.sync();
    size_ += size;

    Ref description = instance("BytesStorageMetadata", {});
    Ref origin = make_.none();
    if (const auto entry = dcp_tensor_in(object)) {
      const Layout layout = snapshot_.tensors({&*entry, 1}).front().layout;
      origin = torch_size(std::vector<std::int64_t>(layout.shape.size()));
      const Ref whole = instance("ChunkStorageMetadata", {origin, torch_size(layout.shape)});
      description =
          instance("TensorStorageMetadata",
                   {instance("TensorProperties", {make_.global("torch", layout.dtype.name)}),
                    torch_size(layout.shape), make_(pickle::List{{whole}})});
    }
    descriptions_.items.emplace_back(make_(name), description);
    paths_.items.emplace_back(make_(name), make_.tuple(path));
    locations_.items.emplace_back(
        instance("MetadataIndex", {make_(name), origin}),
        make_.call(make_.global("torch.distributed.checkpoint.filesystem", "_StorageInfo"),
                   {make_(file_name), make_(std::uint64_t{0}), make_(size)}));
  }

  Ref instance(const char* type, std::vector<Ref> arguments) {
    return make_.call(make_.global(kDcpMetadataModule, type), std::move(arguments));
  }
  Ref torch_size(const std::vector<std::int64_t>& sizes) {
    return make_.call(make_.global("torch", "Size"), {make_.sizes(sizes)});
  }

  Snapshot& snapshot_;
  TorchWriter torch_;
  const fs::path& folder_;
  mode_t access_;
  const OnWritten& on_written_;
  pickle::Document document_;
  Builder make_{document_};
  pickle::Dict descriptions_;
  pickle::Dict paths_;
  pickle::Dict locations_;
  std::uint64_t size_ = 0;
};

}  // namespace

std::uint64_t write_dcp(Snapshot& snapshot, const pickle::Document& structure,
                        const fs::path& folder, mode_t access, const OnWritten& on_written) {
  return DcpWriter(snapshot, folder, access, on_written).run(structure.root);
}

}  // namespace tensorcas::files
