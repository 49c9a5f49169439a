#include "python/bindings/cache.h"

#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "support/text.h"
#include "tensorcas/bundle.h"
#include "tensorcas/display.h"

namespace nb = nanobind;

namespace tensorcas::python {

template <>
struct AsTuple<cache::Key> {
  using Tuple = std::tuple<std::string, std::string, std::string>;
  static cache::Key from(std::string name, std::string text, std::string context) {
    return {std::move(name), std::move(text), std::move(context)};
  }
};

template <>
struct AsTuple<cache::Counters> {
  using Count = std::uint64_t;
  using Tuple = std::tuple<Count, Count, Count, Count, Count, Count, Count, double>;
  static Tuple to(const cache::Counters& each) {
    return {each.hits,   each.remote_hits, each.misses,    each.puts,
            each.errors, each.hit_bytes,   each.put_bytes, each.seconds_saved};
  }
};

template <>
struct AsTuple<cache::Stats> {
  using Tuple = std::tuple<std::uint64_t, std::uint64_t, cache::Counters>;
  static Tuple to(const cache::Stats& stats) {
    return {stats.entries, stats.bytes, stats.counters};
  }
};

template <>
struct AsTuple<cache::Listed> {
  using Tuple = std::tuple<std::string, std::string, std::uint64_t, double, std::int64_t>;
  static Tuple to(const cache::Listed& each) {
    const auto text = [](const std::string& any) { return is_utf8(any) ? any : escape(any); };
    return {text(each.cache), text(each.key), each.bytes, each.seconds, each.used_at_ns};
  }
};

template <>
struct AsTuple<cache::EvictResult> {
  using Tuple = std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>;
  static Tuple to(const cache::EvictResult& result) {
    return {result.entries, result.bytes, result.freed_bytes};
  }
};

template <>
struct AsTuple<cache::Artifact> {
  using Tuple = std::tuple<std::string, std::string, Bytes>;
  static cache::Artifact from(std::string type, std::string key, Bytes content) {
    return {std::move(type), std::move(key), std::move(content)};
  }
  static Tuple to(const cache::Artifact& each) { return {each.type, each.key, each.content}; }
};

namespace {

using cache::Bundle;
using cache::Cache;
using cache::Standalone;

/// Over an object with get() and put().
class PythonBackend final : public cache::Backend {
 public:
  explicit PythonBackend(const nb::object& backend)
      : backend_(share(backend)), location_(nb::str(backend).c_str()) {}

  std::string location() const override { return location_; }
  std::optional<Bytes> get(const std::string& key) override {
    return call([&] { return nb::cast<std::optional<Bytes>>(backend_->attr("get")(key)); });
  }
  void put(const std::string& key, ByteSpan value) override {
    call([&] { backend_->attr("put")(key, nb::bytes(value.data(), value.size())); });
  }

 private:
  template <class Call>
  static std::invoke_result_t<Call> call(const Call& action) {
    const WithGil gil;
    try {
      return action();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;  // Ctrl-C.
      throw Error(nb::repr(error.value()).c_str());
    } catch (const nb::cast_error&) {
      throw Error("its get() returned neither bytes nor None");
    }
  }

  SharedObject backend_;
  std::string location_;
};

std::shared_ptr<Cache> open_cache(const Store& store, std::uint64_t max_bytes,
                                  const nb::object& remote, bool reads_stock, bool writes_stock,
                                  const nb::callable& warn) {
  cache::Options options{.reads_stock = reads_stock, .writes_stock = writes_stock};
  if (max_bytes != 0) options.max_bytes = max_bytes;
  if (nb::isinstance<Store>(remote)) {
    options.remote = nb::cast<Store>(remote);
  } else if (nb::isinstance<nb::str>(remote)) {
    options.remote = cache::redis_backend(nb::cast<std::string>(remote));
  } else if (!remote.is_none()) {
    options.remote = std::make_shared<PythonBackend>(remote);
  }
  options.warn = [warn = share(warn)](const std::string& message) {
    const WithGil gil;
    (*warn)(is_utf8(message) ? message : escape(message));
  };
  return make_destroyed_without_gil<Cache>(store, std::move(options));
}

bool find_entry(Cache& self, const cache::Key& key, const nb::callable& accept,
                const std::optional<std::string>& fallback) {
  const auto ask = [&](const cache::Entry& entry) {
    const WithGil gil;
    return nb::cast<bool>(accept(entry.value, to_bytes(entry.variant)));
  };
  return self.get(key, {ask, fallback}).has_value();
}

void put_entry(Cache& self, cache::Key key, Bytes value, std::string variant, double seconds,
               std::string details, bool replace, bool defer) {
  self.put(std::move(key), {std::move(value), std::move(variant), seconds, std::move(details)},
           {replace, defer});
}

void bind_bundle(nb::module_& module) {
  nb::class_<Bundle>(module, "Bundle")
      .def(nb::init<>())
      .def_static("parse", [](const Bytes& blob) { return Bundle::parse(blob); })
      .def("serialize", &Bundle::serialize)
      .def("add", &Bundle::add)
      .def("merge", &Bundle::merge)
      .def("artifacts", &Bundle::artifacts);
}

void bind_standalone(nb::module_& module) {
  nb::class_<Standalone>(module, "Standalone")
      .def_rw("torch_key", &Standalone::torch_key)
      .def_rw("torch_version", &Standalone::torch_version)
      .def_rw("vector_bits", &Standalone::vector_bits)
      .def_rw("payload", &Standalone::payload)
      .def_static("load", cache::load_standalone, NoGil())
      .def_static("read",
                  [](const nb::bytes& path) { return cache::read_standalone(from_bytes(path)); })
      .def_static(
          "names", [](const Store& store) { return store.list("", cache::kStandalones); }, NoGil())
      .def_static(
          "remove",
          [](const Store& store, const std::string& name) {
            store.remove(name, cache::kStandalones);
          },
          NoGil())
      .def(
          "save",
          [](const Standalone& self, const Store& store, const std::string& name) {
            save_standalone(store, name, self);
          },
          NoGil())
      .def("is_aot", &Standalone::is_aot)
      .def("write",
           [](const Standalone& self, const nb::bytes& path, bool overwrite) {
             cache::write_blob(self.serialize(), from_bytes(path), overwrite);
           })
      .def("write_unpacked", [](const Standalone& self, const nb::bytes& path) {
        write_unpacked(self, from_bytes(path));
      });
}

}  // namespace

void bind_cache(nb::module_& module) {
  bind_bundle(module);
  bind_standalone(module);
  module.def("host_context", cache::host_context);
  module.def("redis_url_from_environment", cache::redis_url_from_environment);
  nb::class_<Cache>(module, "Cache")
      .def(nb::new_(&open_cache), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg())
      .def("find", find_entry, nb::arg(), nb::arg(), nb::arg().none(), NoGil())
      .def("put", put_entry, NoGil())
      .def("flush", &Cache::flush, NoGil())
      .def("count_error", &Cache::count_error, NoGil())
      .def("counters", &Cache::counters, NoGil())
      .def("stats", &Cache::stats, NoGil())
      .def("entries", &Cache::list, NoGil())
      .def("evict", &Cache::evict, NoGil())
      .def(
          "explain",
          [](Cache& self, const cache::Key& key, const std::string& details, std::int64_t at_ns) {
            return self.explain(key, details, at_ns).text(key);
          },
          NoGil())
      .def("import_bundle", cache::import_bundle, NoGil())
      .def(
          "export_bundle",
          [](Cache& self, bool all) {
            return export_bundle(self,
                                 all ? cache::BundleFor::kTensorcas : cache::BundleFor::kStock);
          },
          NoGil());
}

}  // namespace tensorcas::python
