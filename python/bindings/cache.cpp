#include "python/bindings/module.h"

#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "support/text.h"
#include "tensorcas/bundle.h"

namespace tensorcas::python {
namespace {

nb::object datetime_of(std::int64_t unix_ns) {
  const nb::module_ datetime = nb::module_::import_("datetime");
  return datetime.attr("datetime")
      .attr("fromtimestamp")(static_cast<double>(unix_ns) / 1e9, datetime.attr("UTC"));
}

}  // namespace

TENSORCAS_DATACLASS(cache::Counters, _cache_results, Counters, FIELD(hits), FIELD(remote_hits),
                    FIELD(misses), FIELD(puts), FIELD(errors), FIELD(hit_bytes), FIELD(put_bytes),
                    FIELD(seconds_saved));
TENSORCAS_DATACLASS(cache::Stats, _cache_results, Stats, FIELD(entries), FIELD(bytes),
                    FIELD(counters));
TENSORCAS_DATACLASS(cache::Listed, _cache_results, Entry, "cache"_a = to_utf8(it.cache),
                    "key"_a = to_utf8(it.key), FIELD(bytes), FIELD(seconds),
                    "used_at"_a = datetime_of(it.used_at_ns));
TENSORCAS_DATACLASS(cache::EvictResult, _cache_results, EvictResult, FIELD(entries), FIELD(bytes),
                    FIELD(freed_bytes));
TENSORCAS_DATACLASS(cache::Artifact, _cache_results, Artifact, FIELD(type), FIELD(key),
                    FIELD(content));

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
                                  const nb::typed<nb::callable, void(std::string)>& warn) {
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
    (*warn)(to_utf8(message));
  };
  return make_destroyed_without_gil<Cache>(store, std::move(options));
}

bool find_entry(Cache& self, const cache::Key& key,
                const nb::typed<nb::callable, bool(Bytes, std::string)>& accept,
                const std::optional<std::string>& fallback) {
  const auto ask = [&](const cache::Entry& entry) {
    const WithGil gil;
    return nb::cast<bool>(accept(entry.value, to_utf8(entry.variant)));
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
      .def("add",
           [](Bundle& self, std::string type, std::string key, Bytes content) {
             self.add({std::move(type), std::move(key), std::move(content)});
           })
      .def("merge", &Bundle::merge)
      .def("artifacts", &Bundle::artifacts);
}

void bind_standalone(nb::module_& module) {
  module.attr("STANDALONES") = cache::kStandalones;
  nb::class_<Standalone>(module, "Standalone")
      .def_rw("torch_key", &Standalone::torch_key)
      .def_rw("torch_version", &Standalone::torch_version)
      .def_rw("vector_bits", &Standalone::vector_bits)
      .def_rw("payload", &Standalone::payload)
      .def_static("load", cache::load_standalone, NoGil())
      .def_static("read",
                  [](const nb::bytes& path) { return cache::read_standalone(from_bytes(path)); })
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
  nb::class_<cache::Key>(module, "CacheKey")
      .def(nb::init<std::string, std::string, std::string>(), "cache"_a, "key"_a, "context"_a);
  nb::class_<Cache>(module, "Cache")
      .def(nb::new_(&open_cache), "store"_a, "max_bytes"_a, "remote"_a.none(), "reads_stock"_a,
           "writes_stock"_a, "warn"_a)
      .def("find", find_entry, "key"_a, "accept"_a, "fallback_context"_a.none(), NoGil())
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
