// import, export, files and cat.
#include "tensorcas/files.h"
#include "tools/cli/deferred_stop.h"
#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

std::string count_files(std::uint64_t count) {
  return fmt::format("{} file{}", count, count == 1 ? "" : "s");
}

Json import_to_json(const ImportResult& result) {
  Json failures = Json::array();
  for (const auto& [file, reason] : result.failures)
    failures.push_back({{"path", file}, {"reason", reason}});
  return {{"names", result.names},
          {"failures", failures},
          {"files", result.files},
          {"logical_bytes", result.logical_bytes},
          {"stored_bytes", result.stored_bytes}};
}

void print_import(const ImportResult& result) {
  for (const std::string& each : result.names) fmt::print("imported {}\n", escape(each));
  const double share = static_cast<double>(result.stored_bytes) /
                       static_cast<double>(std::max<std::uint64_t>(result.logical_bytes, 1));
  fmt::print("{} of {} added {} to the store ({:.1f}%)\n", count_files(result.files),
             format_size(result.logical_bytes), format_size(result.stored_bytes), 100 * share);
  for (const auto& [file, reason] : result.failures)
    fmt::print(stderr, "tensorcas: cannot import {}: {}\n", quote(file), reason);
  if (!result.failures.empty())
    fmt::print("{} NOT imported: keep the originals of those\n", result.failures.size());
}

void add_import(Verb& program) {
  Verb& verb = program.add_store_verb(
      "import",
      {"Put a checkpoint file, or a folder of them, into a store.",
       "It understands the files of torch.save, safetensors and NumPy, the folders of Hugging Face "
       "models and of torch.distributed.checkpoint, and archives of those. It keeps any other file "
       "as it is, and runs no code from any file. The store is created if it does not exist, and "
       "the originals stay where they are.\n"
       "In a folder, each checkpoint becomes a snapshot of its own, named NAME/relative/path. If "
       "some files cannot be imported, the others still are, and the exit status is 1.",
       {"tensorcas import checkpoints runs/",
        "tensorcas import checkpoints tuned.safetensors --name tuned --parent base"}});
  const auto& path = verb.argument("PATH", "The file or the folder to import.");
  const auto& name = verb.option(
      "--name NAME", "Give the snapshot this name. By default it is the last part of PATH.");
  const auto& parent = verb.option<std::optional<std::string>>(
      "--parent NAME",
      "Store the tensors as their differences from this snapshot, such as the base model, which "
      "saves space.");
  const bool& overwrite =
      verb.flag("--overwrite", "Replace a snapshot of the same name even if it holds other files.");
  verb.action([&] {
    const Store store = verb.open_store_to_import(path);
    const ImportResult result = even_if_incomplete([&] {
      return import_path(store, path, name_for_import(name, path),
                         {parent, overwrite, ProgressLine().hooks()});
    });
    verb.fail_if(!result.failures.empty());
    verb.wants_json() ? print_json(import_to_json(result)) : print_import(result);
  });
}

void add_export(Verb& program) {
  Verb& verb = program.add_store_verb(
      "export", {"Write a snapshot to a file or a folder.",
                 "What was imported comes back byte for byte. Any snapshot can also be converted, "
                 "and the end of PATH chooses the format: .safetensors, or .pt, .pth, .bin or "
                 ".ckpt for that of torch.save. If a part of an import is missing from the store, "
                 "the rest is written, and the exit status is 1.",
                 {"tensorcas export checkpoints runs restored/",
                  "tensorcas export checkpoints run1/step-100 model.safetensors --key model",
                  "tensorcas export checkpoints release model/ --max-shard-size 5GB"}});
  const auto& name = verb.argument("NAME", "The snapshot, or a file or a folder within an import.");
  const auto& path = verb.argument("PATH", "The file or the folder to write.");
  const auto& key = verb.option<std::optional<std::string>>(
      "--key KEY", "Convert only this part of the snapshot, such as model.");
  const auto& max_shard_size = verb.option<std::optional<std::uint64_t>>(
      "--max-shard-size SIZE",
      "Write a folder for from_pretrained, with safetensors files of at most this size, such as "
      "5GB.");
  verb.expect_size("--max-shard-size");
  const bool& untie = verb.flag("--untie",
                                "In safetensors, write a tied weight under each of its keys, as "
                                "load_state_dict needs it. By default it is written once.");
  const bool& overwrite = verb.flag(
      "--overwrite",
      "Replace files that exist. In a folder, the files that the snapshot does not have stay.");
  verb.action([&] {
    const Store store = verb.open_store();
    const auto [files, bytes, missing] = even_if_incomplete([&] {
      const DeferredStop stop;
      ProgressLine line;
      try {
        return export_path(
            store, name, path,
            {overwrite, DeferredStop::checking(line.hooks()), key, max_shard_size, untie});
      } catch (const NotFoundError&) {
        if (store.contains(name) || !store.contains(path)) throw;
        throw NotFoundError(quote(name) + " is not a snapshot, but " + quote(path) +
                            " is; give the name before the path");
      }
    });
    verb.fail_if(!missing.empty());
    if (verb.wants_json())
      return print_json({{"files", files}, {"bytes", bytes}, {"missing", missing}});
    fmt::print("wrote {} of {} to {}\n", count_files(files), format_size(bytes), escape(path));
    for (const std::string& each : missing) {
      fmt::print(
          stderr,
          "tensorcas: {} was left out, because its import failed, or it was removed or replaced\n",
          quote(each));
    }
  });
}

void add_files(Verb& program) {
  Verb& verb = program.add_store_verb("files", {"List the files of an imported folder.",
                                                "It prints the path of each file, as cat takes it.",
                                                {"tensorcas files checkpoints gpt2"}});
  const auto& name = verb.argument("NAME", "The name of the import, or of a folder within it.");
  verb.action([&] {
    const std::vector<std::string> paths = list_files(verb.open_store(), name);
    if (verb.wants_json()) return print_json(paths);
    for (const std::string& path : paths) fmt::print("{}\n", escape(path));
  });
}

void add_cat(Verb& program) {
  Verb& verb = program.add_store_verb("cat", {"Print one file of an imported folder.",
                                              "The file goes to the standard output byte for byte.",
                                              {"tensorcas cat checkpoints gpt2 config.json"}});
  verb.parser().remove_option(verb.parser().get_option("--json"));
  const auto& name = verb.argument("NAME", "The name of the import.");
  const auto& path = verb.argument("FILE", "The file's path within the import.");
  verb.action([&] {
    read_file(verb.open_store(), name, path, [](ByteSpan bytes) {
      if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size())
        throw IoError(errno, "cannot write the output");
    });
  });
}

}  // namespace

void add_file_verbs(Verb& program) {
  for (const auto add : {add_import, add_export, add_files, add_cat}) add(program);
}

}  // namespace tensorcas::cli
