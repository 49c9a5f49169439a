// Writes a state dict as transformers' `save_pretrained` does: shards in the safetensors format,
// and an index that says which shard has each key.

#include <fmt/core.h>

#include "clients/files/convert.h"
#include "clients/structure/state_keys.h"
#include "support/json.h"
#include "support/parallel.h"

namespace tensorcas::files {
namespace {

/// `from_pretrained` would not know the keys of a model that was saved within its wrappers.
void drop_wrappers(std::vector<NamedTensor>& tensors) {
  std::vector<std::string> keys;
  for (const NamedTensor& each : tensors) keys.push_back(each.key);
  keys = structure::unwrapped_keys(keys);
  for (std::size_t i = 0; i < keys.size(); ++i) tensors[i].key = std::move(keys[i]);
}

std::uint64_t packed_size_of(const NamedTensor& tensor) {
  return Layout::contiguous(tensor.stored.layout.dtype, tensor.stored.layout.shape).extent();
}

}  // namespace

ExportResult write_sharded_model(Snapshot& snapshot, const pickle::Document& structure,
                                 const ShardedModel& model, const OnWritten& on_written) {
  std::vector<NamedTensor> tensors = named_tensors(snapshot, structure);
  drop_wrappers(tensors);
  const TiedKeys tied = model.untie ? TiedKeys() : drop_tied(tensors, snapshot.entries());
  const std::vector<IndexRange> shards =
      batches_of(tensors.size(), model.max_shard_size, SIZE_MAX,
                 [&](std::size_t i) { return packed_size_of(tensors[i]); });

  ExportResult result{shards.size() + 1};
  Json weight_map = Json::object();
  std::uint64_t total_size = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string name =
        fmt::format("{}-{:05}-of-{:05}.safetensors", model.stem, i + 1, shards.size());
    const std::span<const NamedTensor> own = slice(std::span(tensors), shards[i]);
    for (const NamedTensor& tensor : own) {
      weight_map[tensor.key] = name;
      total_size += packed_size_of(tensor);
    }
    const File file = File::create(model.folder / name, /*executable=*/false, model.access);
    result.bytes += write_safetensors(snapshot.reader(), own, file, on_written);
    file.sync();
  }

  Json metadata = {{"total_size", total_size}};
  if (!tied.empty()) metadata["tied_weights"] = tied;
  const std::string index = Json{{"metadata", metadata}, {"weight_map", weight_map}}.dump(2) + '\n';
  const File file = File::create(model.folder / (model.stem + ".safetensors.index.json"),
                                 /*executable=*/false, model.access);
  file.write(0, bytes_of(index));
  file.sync();
  result.bytes += index.size();
  return result;
}

}  // namespace tensorcas::files
