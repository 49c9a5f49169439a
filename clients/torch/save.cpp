// Splits a value into its tensors and a pickle of everything around them. docs/format.md lists the
// persistent ids that stand for the tensors in the pickle.

#include "clients/pickle/writer.h"
#include "clients/torch/keys.h"
#include "clients/torch/memory.h"

namespace tensorcas::libtorch {
namespace {

constexpr std::size_t kMaxNesting = 200;

class Encoded {
 public:
  Encoded(const Value& root, SaveOptions options) : options_(std::move(options)) {
    if (!options_.structure.empty()) {
      throw InvalidArgumentError("the value is the structure; leave SaveOptions::structure empty");
    }
    try {
      put(root);
    } catch (const InvalidArgumentError& error) {
      throw InvalidArgumentError("cannot save " + name_of(path_) + ": " + error.what());
    }
    await_copies(sources_.tensors());
    structure_ = pickle_.finish();
    options_.structure = structure_;
    options_.hooks = with_torch_hooks(std::move(options_.hooks));
  }

  std::span<const TensorToSave> tensors() const { return tensors_; }
  std::span<const at::Tensor> sources() const { return sources_.tensors(); }
  const SaveOptions& options() const { return options_; }

 private:
  pickle::Writer& put(const Value& value) {
    using enum Value::Kind;
    // clang-format off
    switch (value.kind()) {
      case kNone:    break;
      case kBoolean: return pickle_.boolean(value.boolean());
      case kInteger: return pickle_.integer(value.integer());
      case kFloat:   return pickle_.number(value.number());
      case kText:    return pickle_.text(value.text());
      case kBytes:   return pickle_.bytes(value.bytes());
      case kTensor:  return put_id(value.tensor()).as_persistent_id();
      case kList:    return put_elements(value.list()).end_list();
      case kTuple:   return put_elements(value.list()).end_tuple();
      case kDict:    return put_items(value.dict()).end_dict();
    }
    // clang-format on
    return pickle_.none();
  }

  pickle::Writer& put_elements(const List& elements) {
    pickle_.begin();
    for (std::int64_t i = 0; i < std::ssize(elements); ++i) put_child(i, elements[i]);
    return pickle_;
  }

  pickle::Writer& put_items(const Dict& items) {
    pickle_.begin();
    for (const auto& [key, item] : items) {
      put(std::visit([](const auto& part) { return Value(part); }, key));
      put_child(key, item);
    }
    return pickle_;
  }

  /// An exception leaves the path at the value that caused it.
  void put_child(const Key& key, const Value& child) {
    if (path_.size() == kMaxNesting) {
      throw LimitError("cannot save " + name_of(path_) + ": it is nested more than " +
                       std::to_string(kMaxNesting) + " deep; save a flatter value");
    }
    path_.push_back(key);
    put(child);
    path_.pop_back();
  }

  pickle::Writer& put_id(const at::Tensor& tensor) {
    if (const char* problem = obstacle(tensor)) {
      throw InvalidArgumentError(std::string("it ") + problem);
    }
    const std::int64_t entry =
        first_entries_.try_emplace(tensor.unsafeGetTensorImpl(), std::ssize(tensors_))
            .first->second;
    tensors_.push_back(sources_.describe(path_, tensor));
    if (!tensor.requires_grad()) return pickle_.integer(entry);

    pickle_.begin().text("tensor").integer(entry).boolean(true);
    pickle_.begin().text("global").text("torch").text("Tensor").end_tuple().as_persistent_id();
    return pickle_.none().end_tuple();
  }

  SaveOptions options_;
  pickle::Writer pickle_;
  Bytes structure_;
  Sources sources_;
  std::vector<TensorToSave> tensors_;
  std::map<const void*, std::int64_t> first_entries_;
  KeyPath path_;
};

}  // namespace

SaveResult save(const Store& store, const std::string& name, const Value& value,
                const SaveOptions& options) {
  const Encoded encoded(value, options);
  return store.save(name, encoded.tensors(), encoded.options());
}

PendingSave save_async(const Store& store, const std::string& name, const Value& value,
                       const SaveOptions& options) {
  const Encoded encoded(value, options);
  PendingSave pending = store.save_async(name, encoded.tensors(), encoded.options());
  release(encoded.sources());
  return pending;
}

}  // namespace tensorcas::libtorch
