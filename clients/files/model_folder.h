#pragma once

// Recognises the folders that transformers, diffusers, PEFT and torch.distributed.checkpoint write.
// The files of such a folder belong together, so it is imported as one snapshot, or refused as a
// whole.

#include <map>
#include <optional>
#include <set>

#include "clients/files/file.h"

namespace tensorcas::files {

/// A folder whose files belong together, and the weights that loading it gives.
struct ModelFolder {
  /// Without which the folder is refused. If there is no weight map, it has at most one.
  std::set<std::string> weight_files{};
  std::map<std::string, std::string> weight_map{};
  /// If so, torch.distributed.checkpoint wrote it, and its `.metadata` names the weights.
  bool is_distributed = false;

  /// `names` are those of the files in it. Of several variants, the model is the one without a
  /// name; if all have names, it is no model. Throws, naming the file, if any index is bad or any
  /// variant lacks a shard.
  static std::optional<ModelFolder> in(const fs::path& folder, const std::set<std::string>& names);
};

/// If loading a model folder can start from a file of this name, its variant: "fp16" for
/// model.fp16.safetensors and model.safetensors.index.fp16.json, and "" for model.safetensors.
std::optional<std::string> model_variant_of(const std::string& name);

}  // namespace tensorcas::files
