#include "clients/files/model_folder.h"

#include <algorithm>

#include "clients/files/safetensors.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

std::optional<ModelFolder> sharded(const fs::path& folder, const std::string& index,
                                   const std::set<std::string>& names) {
  ModelFolder model;
  try {
    auto weight_map = read_weight_map(File::open(folder / index));
    if (!weight_map) return std::nullopt;
    model.weight_map = std::move(*weight_map);
  } catch (Error& error) {
    error.add_context("its index " + quote(index));
    throw;
  }
  // A download of one format often brings the index of another along.
  const auto is_here = [&](const auto& item) { return names.contains(item.second); };
  const auto is_weights = [](const std::string& name) {
    return name.ends_with(".safetensors") || name.ends_with(".bin");
  };
  const auto is_elsewhere = [](const auto& item) {
    return item.second.find('/') != std::string::npos;
  };
  if ((std::ranges::none_of(model.weight_map, is_here) && std::ranges::any_of(names, is_weights)) ||
      std::ranges::any_of(model.weight_map, is_elsewhere)) {
    return std::nullopt;
  }
  for (const auto& [key, shard] : model.weight_map) {
    if (!names.contains(shard)) {
      throw FormatError("its shard " + quote(shard) + ", which " + quote(index) +
                        " names, is missing; download or copy it");
    }
    model.weight_files.insert(shard);
  }
  return model;
}

}  // namespace

std::optional<ModelFolder> ModelFolder::in(const fs::path& folder,
                                           const std::set<std::string>& names) {
  const bool has_config = names.contains("config.json") || names.contains("adapter_config.json") ||
                          names.contains("trainer_state.json");
  // In the order in which transformers, diffusers and PEFT look.
  for (const std::string name :
       {"model.safetensors", "pytorch_model.bin", "diffusion_pytorch_model.safetensors",
        "diffusion_pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin"}) {
    if (has_config && names.contains(name)) return ModelFolder{{name}};
    if (!names.contains(name + ".index.json")) continue;
    if (auto model = sharded(folder, name + ".index.json", names)) return model;
  }
  for (const std::string& name : names) {
    if (!name.ends_with(".safetensors.index.json") && !name.ends_with(".bin.index.json")) continue;
    if (auto model = sharded(folder, name, names)) return model;
  }
  const bool is_distributed =
      names.contains(".metadata") &&
      std::ranges::any_of(names, [](const std::string& name) { return name.ends_with(".distcp"); });
  return is_distributed ? std::optional(ModelFolder{}) : std::nullopt;
}

}  // namespace tensorcas::files
