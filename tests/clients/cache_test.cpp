// The cache on its own. Python's tests have PyTorch and a real Redis.
#include "tensorcas/cache.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "clients/cache/framing.h"
#include "clients/cache/redis_url.h"
#include "support/text.h"
#include "tensorcas/bundle.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {
namespace {

using cache::Cache;
using cache::Key;

struct MapBackend final : cache::Backend {
  std::string location() const override { return "a map"; }
  std::optional<Bytes> get(const std::string& key) override {
    return values.contains(key) ? std::optional(values[key]) : std::nullopt;
  }
  void put(const std::string& key, ByteSpan value) override { values[key] = copy_of(value); }

  std::map<std::string, Bytes> values;
};

class Caches : public FolderTest {
 protected:
  Cache open(cache::Options options = {}) { return open(store_, std::move(options)); }
  Cache open(const Store& store, cache::Options options) {
    options.warn = [this](const std::string& message) { warnings_.push_back(message); };
    return Cache(store, std::move(options));
  }
  static Store empty_store() { return Store(std::make_shared<MemoryBackend>(), {.threads = 1}); }

  static Key key(int number) { return {"code", "key " + std::to_string(number), "cpu: a\n"}; }
  /// Each is the one before, with something inserted.
  static Bytes document(int number) {
    Bytes bytes = random_bytes(10'000, 1);
    bytes.insert(bytes.begin() + 100, number, std::byte{7});
    return bytes;
  }
  static Bytes value_of(Cache& cache, const Key& key, const std::string& variant = "") {
    const auto entry =
        cache.get(key, {[&](const cache::Entry& each) { return each.variant == variant; }});
    return entry ? entry->value : Bytes();
  }
  static std::vector<std::string> keys_in(Cache& cache) {
    std::vector<std::string> keys;
    for (const cache::Listed& listed : cache.list()) keys.push_back(listed.key);
    return keys;
  }

  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>();
  Store store_{backend_, {.threads = 1}};
  std::vector<std::string> warnings_;
};

TEST_F(Caches, VariantsAndContextsLiveSideBySideAndCountersAddUp) {
  const Key odd{"a b/%", std::string("\xff\0 /", 4), "cpu: a\n"};
  open().put(odd, {document(1), "small", 2});
  open().put(odd, {document(2), "large", 3});
  Cache cache = open();
  EXPECT_EQ(value_of(cache, odd, "small"), document(1));
  EXPECT_EQ(value_of(cache, odd, "large"), document(2));
  EXPECT_FALSE(cache.get({odd.cache, odd.text, "cpu: b\n"}));
  EXPECT_TRUE(cache.get({odd.cache, odd.text, "cpu: b\n"}, {.fallback_context = odd.context}));
  EXPECT_EQ(cache.stats().at(odd.cache).counters, (cache::Counters{.hits = 3,
                                                                   .misses = 1,
                                                                   .puts = 2,
                                                                   .hit_bytes = 30'005,
                                                                   .put_bytes = 20'003,
                                                                   .seconds_saved = 8}));
  EXPECT_THAT(keys_in(cache), ElementsAre(odd.text, odd.text));
  EXPECT_THAT(store_.names(), IsEmpty());
  EXPECT_ERROR(cache.put({"a", std::string(1025, 'k')}, {}), InvalidArgumentError, "hash it");
}

TEST_F(Caches, DeferredEntriesShareFilesAndBecomeDeltasThatSurviveTheirBase) {
  Cache cache = open();
  for (int i = 0; i < 20; ++i) cache.put(key(i), {document(i)}, {.defer = true});
  EXPECT_EQ(value_of(cache, key(3)), document(3));
  cache.flush();
  EXPECT_EQ(store_.stats().packs, 2);
  EXPECT_LT(object_bytes(*backend_), 22'000);

  EXPECT_EQ(cache.evict(105'000).entries, 10);
  EXPECT_LT(object_bytes(*backend_), 17'000);
  for (int i = 10; i < 20; ++i) EXPECT_EQ(value_of(cache, key(i)), document(i));
  EXPECT_TRUE(store_.check({.deep = true}).ok);
}

TEST_F(Caches, TheLeastRecentlyUsedGoAndNoCheckpointIsTouched) {
  const Model snapshots = fill_with_history(store_);
  const MemoryBackend::Files before = backend_->files();
  Cache cache = open({.max_bytes = 35'000});
  for (int i = 0; i < 3; ++i) cache.put(key(i), {document(i)});
  open().get(key(0));
  cache.put(key(3), {document(3)});
  EXPECT_THAT(keys_in(cache), ElementsAre("key 2", "key 0", "key 3"));
  EXPECT_EQ(cache.evict(0, /*dry_run=*/true).entries, 3);
  EXPECT_EQ(cache.evict(0).entries, 3);
  EXPECT_THAT(backend_->files(), testing::IsSupersetOf(before));
  EXPECT_EQ(load_all(store_), snapshots);
}

TEST_F(Caches, ItNeverSwallowsTheFailureOfACheckpoint) {
  backend_->set_capacity(backend_->used_bytes() + 200'000);
  store_.save_async("a", tensors_of(sample_state(1))).wait();
  Cache cache = open({.max_bytes = 15'000});
  for (int i = 0; i < 2; ++i) cache.put(key(i), {document(i)});
  EXPECT_EQ(value_of(cache, key(1)), document(1));
  EXPECT_THAT(warnings_, IsEmpty());
  EXPECT_THROW(store_.wait(), IoError);
}

TEST_F(Caches, TheLoserOfARaceLeavesNothing) {
  open().put(key(0), {document(0)});
  backend_->set_hook(
      [&, done = false](const std::string& operation, const std::string& /*name*/) mutable {
        if (operation == "put" && !std::exchange(done, true))
          open().put(key(1), {document(1)}, {.replace = false});
      });
  Cache cache = open();
  cache.put(key(1), {random_bytes(50'000, 2)}, {.replace = false});
  EXPECT_EQ(value_of(cache, key(1)), document(1));
  EXPECT_LT(object_bytes(*backend_), 15'000);
  EXPECT_EQ(cache.stats().at("code").counters.puts, 3);
}

TEST_F(Caches, ThreadsShareOne) {
  Cache cache = open();
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int i = 0; i < 6; ++i) {
        cache.put(key(i), {document(i)}, {.replace = false, .defer = thread % 2 == 0});
        EXPECT_EQ(value_of(cache, key(i)), document(i));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(cache.stats().at("code").entries, 6);
  EXPECT_EQ(cache.stats().at("code").counters.hits, 24);
}

TEST_F(Caches, DamageIsAMissAnErrorAndOneWarningUntilThePutThatHealsIt) {
  for (int i = 0; i < 2; ++i) open().put(key(i), {document(i)});
  for (const auto& [name, bytes] : backend_->files()) {
    if (name.starts_with("packs/") && bytes->size() > 10'000) ruin_byte(*backend_, name, 5000);
  }
  Cache cache = open();
  for (int i = 0; i < 2; ++i) EXPECT_FALSE(cache.get(key(i)));
  EXPECT_EQ(cache.counters().at("code"), (cache::Counters{.misses = 2, .errors = 2}));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("damaged")));
  cache.put(key(1), {document(1)}, {.replace = false});
  EXPECT_EQ(value_of(cache, key(1)), document(1));
  EXPECT_THAT(keys_in(cache), ElementsAre("key 1"));
  EXPECT_GT(store_.gc().freed_bytes, 10'000);
}

TEST_F(Caches, OnAFullDiskOnlyEvictionSpendsTheReserve) {
  backend_->set_capacity(kMiB);
  store_.gc();
  open().put(key(0), {document(0)});
  backend_->set_capacity(backend_->used_bytes());
  EXPECT_TRUE(open().get(key(0)));
  EXPECT_GT(backend_->used_bytes("reserve"), 0);
  EXPECT_GT(open().evict(0).freed_bytes, 10'000);
}

TEST_F(Caches, NoFaultOfTheStoreIsThrownOrGivesAWrongValue) {
  open().put(key(0), {document(0)});
  const MemoryBackend::Files files = backend_->files();
  for (int nth = 1, count = nth; count >= nth && !HasFailure(); nth += 3 * kSweepStep) {
    const auto backend = std::make_shared<MemoryBackend>(files);
    const Store store(backend, {.threads = 1});
    Cache cache = open(store, {.max_bytes = 15'000});
    std::atomic<int> operations = 0;
    backend->set_hook([&](const std::string& /*operation*/, const std::string& /*name*/) {
      const int number = ++operations;
      if (number == nth || (number > nth && nth % 2 == 0)) throw IoError(ENOSPC, "injected");
    });
    EXPECT_THAT(value_of(cache, key(0)), testing::AnyOf(IsEmpty(), document(0)));
    cache.put(key(1), {document(1)});
    backend->set_hook({});
    count = operations;
    EXPECT_LE(std::exchange(warnings_, {}).size(), 1);
    EXPECT_TRUE(value_of(cache, key(1)) == document(1) || cache.counters().at("code").errors > 0);
  }
}

TEST_F(Caches, RemoteHitsAreCheckedAndKept) {
  const auto map = std::make_shared<MapBackend>();
  for (const auto& options :
       {cache::Options{.remote = empty_store()}, cache::Options{.remote = map}}) {
    for (int i = 0; i < 2; ++i)
      open(empty_store(), options).put(key(0), {document(i), std::to_string(i)});
    const Store local = empty_store();
    {
      Cache cache = open(local, options);
      EXPECT_EQ(value_of(cache, key(0), "0"), document(0));
      EXPECT_EQ(cache.counters().at("code").remote_hits, 1);
    }
    Cache alone = open(local, {});
    EXPECT_EQ(value_of(alone, key(0), "0"), document(0));
  }
  map->values.begin()->second.at(5000) ^= std::byte{1};
  EXPECT_FALSE(open({.remote = map}).get(key(0)));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("checksum")));
}

TEST_F(Caches, SerialisersTurnWhatTheyCannotDecodeIntoAMiss) {
  using Json = cache::JsonSerializer<nlohmann::json>;
  Cache cache = open();
  cache::put<Json>(cache, key(0), {{"warps", 4}});
  EXPECT_EQ(cache::get<Json>(cache, key(0)).value().at("warps"), 4);
  cache::put<cache::PassThrough>(cache, key(0), document(0));
  EXPECT_EQ(cache::get<cache::PassThrough>(cache, key(0)), document(0));
  EXPECT_FALSE(cache::get<Json>(cache, key(0)));
  EXPECT_EQ(cache.counters().at("code").errors, 1);
}

TEST_F(Caches, AMissIsExplainedByTheNearestEntry) {
  Cache cache = open();
  EXPECT_THAT(cache.explain(key(0), "").text(key(0)), HasSubstr("no entry"));
  cache.put(key(0), {.variant = "n > 8", .details = "shape: 4\ndtype: half"});
  cache.put(key(1), {.details = "shape: 5\ndtype: float"});
  EXPECT_EQ(cache.explain(key(2), "shape: 6\ndtype: half").text(key(2)),
            "code key 2: the nearest entry, key 0, has another key\n  had     shape: 4\n  wanted  "
            "shape: 6\n");
  EXPECT_THAT(cache.explain({"code", "key 1", "cpu: b"}, "shape: 5\ndtype: float").had,
              ElementsAre("cpu: a"));
  EXPECT_THAT(cache.explain(key(0), "").had, ElementsAre("variant: n > 8"));
}

TEST_F(Caches, ExportsLeaveOutWhatIsForAnotherCpuUnlessTheySayIt) {
  cache::Bundle bundle;
  bundle.add({"inductor", "fabc", document(1)});
  bundle.add({"inductor", "fabc", document(2)});
  bundle.add({"from the future", "a/b", document(3)});
  Cache cache = open();
  import_bundle(cache, bundle);
  cache.put({"fx-graph", "fxyz", "cpu: another\n"}, {document(4)});
  EXPECT_THAT(export_bundle(cache).artifacts(),
              testing::UnorderedElementsAreArray(bundle.artifacts()));

  Cache other = open(empty_store(), {});
  import_bundle(
      other, cache::Bundle::parse(export_bundle(cache, cache::BundleFor::kTensorcas).serialize()));
  EXPECT_EQ(value_of(other, {"fx-graph", "fxyz", "cpu: another\n"}), document(4));
}

TEST(Bundles, RefuseKeysThatLeaveTheFolder) {
  for (const auto& [type, key] : {std::pair("autotune", "../a"),
                                  {"autotune", "/a"},
                                  {"autotune", "a/../../b"},
                                  {"inductor", "f/etc"},
                                  {"inductor", "f..a"},
                                  {"aot_autograd", ".."},
                                  {"new", "../a"}}) {
    const Bytes blob =
        cache::FrameWriter().number(1).text(type).number(1).text(key).bytes({}).finish();
    EXPECT_ERROR(cache::Bundle::parse(blob), FormatError, "no path within the cache folder");
  }
}

TEST(Base64, HasTheVectorsOfItsStandardAndRefusesOtherText) {
  for (const auto& [plain, coded] : std::map<std::string, std::string>{
           {"", ""}, {"f", "Zg=="}, {"fo", "Zm8="}, {"foobar", "Zm9vYmFy"}}) {
    EXPECT_EQ(cache::to_base64(bytes_of(plain)), coded);
    EXPECT_EQ(string_of(cache::from_base64(coded)), plain);
  }
  for (const char* text : {"Z", "Z===", "====", "Zg==Zg==", "Z=g=", "Zm9*", "    Zm9v", "Zm9v\n"})
    EXPECT_THROW(cache::from_base64(text), FormatError) << text;
}

TEST(Text, KeepsItsCharactersAndEscapesOtherBytes) {
  const std::string bytes = "é\\\n\xc2\x85\xe2\x80\xa8\xed\xa0\x80\xc0\xaf\xe2\x82";
  const std::string invalid = R"(\xed\xa0\x80\xc0\xaf\xe2\x82)";
  EXPECT_EQ(to_utf8(bytes), "é\\\n\xc2\x85\xe2\x80\xa8" + invalid);
  EXPECT_EQ(escape_for_name(bytes), "é\\\\\\x0a\\u0085\xe2\x80\xa8" + invalid);
  EXPECT_EQ(escape(bytes), "é\\\\\\x0a\\u0085\\u2028" + invalid);
}

TEST(RedisUrls, AreReadAsRedisPyReadsThemAndNeverShowAPassword) {
  const auto full = cache::RedisAddress::parse("redis://me:p%40ss@[::1]:7000/2");
  EXPECT_EQ(std::tie(full.user, full.password, full.host, full.port, full.database),
            std::tuple("me", "p@ss", "::1", 7000, 2));
  const auto local = cache::RedisAddress::parse("unix://:secret@/run/a.sock?db=3");
  EXPECT_EQ(std::tuple(local.display(), local.password, local.database),
            std::tuple("unix:///run/a.sock", "secret", 3));
  const auto loose = cache::RedisAddress::parse("redis://:1+^%%41%4@a?&=x&db&username=a+b=%2B%z");
  EXPECT_EQ(std::tie(loose.password, loose.user), std::tuple("1+^%A%4", "a b=+%z"));
  EXPECT_EQ(cache::RedisAddress::parse("redis://127.0.0.1").port, 6379);
  EXPECT_EQ(cache::RedisAddress::parse("REDISS://:secret@").display(), "rediss://localhost:6379");
  for (const char* url : {"redis://:secret@a?ssl_ca_certs=b", "http://:secret@a",
                          "redis://:12/secret@a", "redis://:secret@a:99999"}) {
    EXPECT_THAT([&] { cache::RedisAddress::parse(url); },
                testing::ThrowsMessage<InvalidArgumentError>(testing::Not(HasSubstr("secret"))));
  }
}

}  // namespace
}  // namespace tensorcas::test
