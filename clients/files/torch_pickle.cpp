// From the pickle of `torch.save` to a snapshot's: tensors and storages become entries, and
// everything else stays the data that it is.
#include "clients/files/torch_pickle.h"

#include <utf8cpp/utf8.h>

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "clients/files/objects.h"
#include "clients/pickle/dump.h"
#include "clients/pickle/reader.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

/// ("storage", class, key, device, count), and in old files a view: (key, offset, count).
struct StorageId {
  explicit StorageId(Ref object) {
    const auto& fields = elements_of(must_be<pickle::PersistentId>(object).id, 5);
    if (must_be<std::string>(fields[0]) != "storage")
      throw FormatError("its pickle holds an unknown persistent id");
    const std::string& name = must_be<pickle::Global>(fields[1]).name;
    const DTypeNames* names = find_dtype(&DTypeNames::storage_class, name);
    if (names == nullptr && name != "UntypedStorage") {
      throw FormatError("it holds the unknown kind of storage " + quote(name));
    }
    storage.key = storage_key_in(fields[2]);
    storage.dtype = names != nullptr ? names->dtype() : DType{};
    size = storage.size = bytes_in(fields[4], storage.dtype);
    device = must_be<std::string>(fields[3]);
    if (fields.size() > 5 && as<pickle::None>(fields[5]) == nullptr) {
      offset = bytes_in(elements_of(fields[5], 3)[1], storage.dtype);
      size = bytes_in(elements_of(fields[5])[2], storage.dtype);
    }
  }

  static std::uint64_t bytes_in(Ref count, const DType& dtype) {
    if (count_in(count) >> 56 != 0) throw FormatError("it is damaged: a size is impossibly large");
    return count_in(count) * dtype.size;
  }

  SavedStorage storage{};
  std::string device;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// Old files also have ("module", class, file, source) for each class of a pickled module.
bool is_id_of(Ref object, std::string_view kind) {
  const auto* persistent = as<pickle::PersistentId>(object);
  return persistent != nullptr && must_be<std::string>(elements_of(persistent->id, 2)[0]) == kind;
}

std::vector<std::int64_t> sizes_in(Ref object) {
  if (callee_of(object) == "torch.Size")
    object = elements_of(must_be<pickle::Call>(object).arguments, 1)[0];
  std::vector<std::int64_t> sizes;
  for (const Ref size : elements_of(object)) sizes.push_back(must_be<std::int64_t>(size));
  return sizes;
}

/// Protocol 2 writes bytes as text with one character for each. The reader has checked the text.
Bytes from_latin1(std::string_view text) {
  Bytes bytes;
  for (const char* next = text.data(); next != text.data() + text.size();) {
    const std::uint32_t character = utf8::unchecked::next(next);
    if (character > 0xFF) throw FormatError("its pickle holds bad bytes");
    bytes.push_back(static_cast<std::byte>(character));
  }
  return bytes;
}

/// A call that may rebuild a dense tensor, taken out of the call that makes it a parameter or gives
/// it a class and attributes.
struct TensorCall {
  explicit TensorCall(Ref object) : callee(callee_of(object)) {
    if (callee.empty()) return;
    arguments = followed(must_be<pickle::Call>(object).arguments);
    state = tensor_state_of(object);
    if (callee == "torch._utils._rebuild_parameter" || callee == kRebuildWithState) {
      const std::vector<Ref>& outer = elements_of(arguments, 2);
      parameter_requires_grad = outer[1];
      callee = callee_of(outer[0]);
      if (!callee.empty()) arguments = followed(must_be<pickle::Call>(outer[0]).arguments);
    } else if (state != nullptr) {
      const std::vector<Ref>& outer = elements_of(arguments, 4);
      const auto* rebuild = as<pickle::Global>(outer[0]);
      callee = rebuild != nullptr ? rebuild->module + "." + rebuild->name : "";
      type = outer[1];
      arguments = followed(outer[2]);
    }
  }

  std::string callee;
  Ref arguments = nullptr;
  // Each of these is null if the tensor has none.
  Ref parameter_requires_grad = nullptr;
  Ref type = nullptr;
  Ref state = nullptr;
};

class Translator {
 public:
  Translator(pickle::Document& document, std::span<const SavedStorage> storages, ParsedFile& parsed)
      : make_(document), parsed_(parsed) {
    for (const SavedStorage& storage : storages) segments_.emplace(storage.key, segments_.size());
  }

  void run(Ref root) {
    KeyPath path;
    name_tensors(root, path);
    parsed_.structure = pickle::dump(root, 4, [&](Ref object) { return substitute(object); });
  }

 private:
  void name_tensors(Ref reference, KeyPath& path) {
    const Ref object = followed(reference);
    add_tensor(object, path);
    if (path.size() >= pickle::kMaxDepth || !visited_.insert(object).second) return;
    for (const structure::Child& child : children_of(modernised(object))) {
      if (!child.has_plain_key()) continue;
      if (as<std::int64_t>(child.value) != nullptr || as<double>(child.value) != nullptr) continue;
      path.push_back(child.key);
      name_tensors(child.value, path);
      path.pop_back();
    }
  }

  Ref substitute(Ref object) {
    if (const auto known = ids_.find(object); known != ids_.end()) return known->second;
    if (const Ref id = add_tensor(object, {})) return id;
    if (is_id_of(object, "module"))
      return modernised(elements_of(must_be<pickle::PersistentId>(object).id)[1]);
    if (as<pickle::PersistentId>(object) == nullptr) return modernised(object);
    const StorageId id(object);
    const DType& dtype = id.storage.dtype;
    Layout layout = Layout::contiguous(dtype, {static_cast<std::int64_t>(id.size / dtype.size)});
    layout.offset = id.offset;
    return make_.persistent(make_.tuple({make_("storage"), add_entry({}, std::move(layout), id),
                                         make_.global("torch", dtype.name)}));
  }

  /// Returns the tensor's persistent id, or null if the object is not a dense tensor.
  Ref add_tensor(Ref object, const KeyPath& key) {
    const TensorCall call(object);
    const std::string& callee = call.callee;
    const bool has_dtype = callee == "torch._utils._rebuild_tensor_v3";
    if (!has_dtype && callee != "torch._utils._rebuild_tensor_v2" &&
        callee != "torch._utils._rebuild_tensor") {
      return nullptr;
    }

    const std::vector<Ref>& arguments = elements_of(call.arguments, has_dtype ? 7 : 4);
    const StorageId id(arguments[0]);
    Layout layout{id.storage.dtype, sizes_in(arguments[2]), sizes_in(arguments[3])};
    if (has_dtype) {
      const auto* names =
          find_dtype(&DTypeNames::torch, must_be<pickle::Global>(arguments[6]).name);
      if (names == nullptr) return nullptr;  // PyTorch can still build it from its storage.
      layout.dtype = names->dtype();
    }
    layout.offset = id.offset + StorageId::bytes_in(arguments[1], layout.dtype);
    if (arguments.size() > (has_dtype ? 7U : 6U)) {
      for (const auto& [flag, value, pickled_flag] : children_of(arguments.back())) {
        if (flag == KeyPath::value_type("conj")) layout.conjugated = must_be<bool>(value);
        if (flag == KeyPath::value_type("neg")) layout.negated = must_be<bool>(value);
      }
    }

    const Ref entry = add_entry(key, std::move(layout), id);
    parsed_.tensors.back().has_state = call.state != nullptr;
    const bool requires_grad = arguments.size() > 4 && must_be<bool>(arguments[4]);
    const auto state = [&] { return call.state != nullptr ? call.state : make_.none(); };
    Ref pid = entry;
    if (call.parameter_requires_grad != nullptr) {
      pid = make_.tuple({make_("parameter"), entry, call.parameter_requires_grad, state()});
    } else if (requires_grad || call.type != nullptr) {
      const Ref type = call.type != nullptr ? call.type : make_.global("torch", "Tensor");
      pid = make_.tuple({make_("tensor"), entry, make_(requires_grad), type, state()});
    }
    return ids_.try_emplace(object, make_.persistent(pid)).first->second;
  }

  Ref add_entry(const KeyPath& key, Layout layout, const StorageId& id) {
    const std::size_t index = segments_.at(id.storage.key);
    if (Segment& segment = parsed_.segments[index]; segment.label.empty()) {
      segment.label = to_string(key);
      segment.dtype = layout.dtype;
    }
    parsed_.tensors.push_back({key, std::move(layout), index, id.device});
    return make_(parsed_.tensors.size() - 1);
  }

  /// What Python 3 would have written with protocol 4.
  Ref modernised(Ref object) {
    if (const auto* global = as<pickle::Global>(object)) {
      static const std::map<std::string, std::string> renamed = {
          {"xrange", "range"}, {"unicode", "str"}, {"long", "int"}};
      if (global->module == "copy_reg") return make_.global("copyreg", global->name);
      if (global->module != "__builtin__") return object;
      return make_.global("builtins",
                          renamed.contains(global->name) ? renamed.at(global->name) : global->name);
    }
    const std::string callee = callee_of(object);
    if (callee != "_codecs.encode" && callee != "collections.OrderedDict") return object;
    pickle::Call call = must_be<pickle::Call>(object);
    const std::vector<Ref>& arguments = elements_of(call.arguments);
    if (callee == "_codecs.encode") {
      const bool is_bytes = arguments.size() == 2 && must_be<std::string>(arguments[1]) == "latin1";
      return is_bytes ? make_(from_latin1(must_be<std::string>(arguments[0]))) : object;
    }
    if (arguments.size() != 1 || as<pickle::List>(arguments[0]) == nullptr) return object;
    for (const Ref pair : elements_of(arguments[0])) {
      call.assigned.items.emplace_back(elements_of(pair, 2)[0], elements_of(pair)[1]);
    }
    call.arguments = make_.tuple({});
    return make_(std::move(call));
  }

  Builder make_;
  ParsedFile& parsed_;
  std::unordered_map<std::string, std::size_t> segments_;
  std::unordered_map<Ref, Ref> ids_;
  std::unordered_set<Ref> visited_;
};

}  // namespace

std::string storage_key_in(Ref object) {
  const auto* number = as<std::int64_t>(object);
  return number != nullptr ? std::to_string(*number) : must_be<std::string>(object);
}

std::vector<SavedStorage> storages_in(const pickle::Document& document) {
  std::vector<Ref> ids;
  for (const pickle::Object& object : document.objects()) {
    if (is_id_of(&object, "storage")) ids.push_back(&object);
  }
  std::vector<SavedStorage> storages;
  std::unordered_set<std::string> keys;
  for (auto id = ids.rbegin(); id != ids.rend(); ++id) {
    SavedStorage storage = StorageId(*id).storage;
    if (keys.insert(storage.key).second) storages.push_back(std::move(storage));
  }
  return storages;
}

void translate(pickle::Document& document, std::span<const SavedStorage> storages,
               ParsedFile& parsed) {
  read_or_make_opaque(parsed, [&] { Translator(document, storages, parsed).run(document.root); });
}

bool read_or_make_opaque(ParsedFile& parsed, const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const CutOff&) {
    throw;
  } catch (const FormatError& error) {
    parsed.make_opaque(error.what());
  } catch (const LimitError& error) {
    parsed.make_opaque(error.what());
  }
  return false;
}

}  // namespace tensorcas::files
