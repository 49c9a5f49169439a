// hiredis connects and speaks the protocol. The bytes are moved here, because its own calls have
// no deadline for a whole command, and raise SIGPIPE.
#include <hiredis/hiredis.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <mutex>

#include "clients/cache/redis_url.h"
#include "support/bytes.h"
#include "tensorcas/cache_backend.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::cache {
namespace {

using Clock = std::chrono::steady_clock;
using Words = std::vector<std::string_view>;
using Reply = std::unique_ptr<redisReply, void (*)(void*)>;

[[noreturn]] void lose_server(int code) {
  throw IoError(code, std::generic_category().message(code));
}

/// Throws IoError, after which it is of no further use.
class Connection {
 public:
  explicit Connection(const RedisAddress& address)
      : context_(address.socket_path.empty()
                     ? redisConnectNonBlock(address.host.c_str(), address.port)
                     : redisConnectUnixNonBlock(address.socket_path.c_str()),
                 redisFree) {
    if (!context_) throw std::bad_alloc();
    if (context_->err != 0) throw IoError(ECONNREFUSED, context_->errstr);
    if (address.tls) tls_.emplace(address.host, *address.tls);
  }

  Reply call(const Words& words, Clock::time_point deadline) {
    deadline_ = deadline;
    send_command(words);
    std::vector<char> buffer(std::size_t{64} << 10);
    void* reply = nullptr;
    while (reply == nullptr) {
      const std::size_t size = tls_ ? tls_->read(buffer, transport()) : receive_some(buffer);
      if (redisReaderFeed(context_->reader, buffer.data(), size) != REDIS_OK ||
          redisReaderGetReply(context_->reader, &reply) != REDIS_OK) {
        throw IoError(EPROTO, "it does not speak Redis's protocol");
      }
    }
    return {static_cast<redisReply*>(reply), freeReplyObject};
  }

 private:
  void send_command(const Words& words) {
    std::vector<const char*> starts;
    std::vector<std::size_t> sizes;
    for (const std::string_view word : words) {
      starts.push_back(word.empty() ? "" : word.data());
      sizes.push_back(word.size());
    }
    char* command = nullptr;
    const auto size = redisFormatCommandArgv(&command, static_cast<int>(words.size()),
                                             starts.data(), sizes.data());
    if (size < 0) throw std::bad_alloc();
    const std::unique_ptr<char, void (*)(char*)> owner(command, redisFreeCommand);
    const std::string_view bytes(command, size);
    tls_ ? tls_->write(bytes, transport()) : send_all(bytes);
  }

  TlsSession::Transport transport() {
    return {[this](std::string_view bytes) { send_all(bytes); },
            [this](std::span<char> into) { return receive_some(into); }};
  }

  std::size_t receive_some(std::span<char> into) {
    return transfer(POLLIN, [&] { return recv(context_->fd, into.data(), into.size(), 0); });
  }

  void send_all(std::string_view rest) {
    while (!rest.empty()) {
      rest.remove_prefix(transfer(
          POLLOUT, [&] { return send(context_->fd, rest.data(), rest.size(), MSG_NOSIGNAL); }));
    }
  }

  /// Waits until `move` has moved some bytes.
  std::size_t transfer(short event, const std::function<ssize_t()>& move) {
    constexpr std::chrono::nanoseconds kEarnedByAByte(100);
    while (true) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
      if (left.count() <= 0) lose_server(ETIMEDOUT);
      pollfd wanted{context_->fd, event, 0};
      if (poll(&wanted, 1, static_cast<int>(left.count())) <= 0) continue;
      const ssize_t count = move();
      if (count == 0) lose_server(ECONNRESET);
      if (count < 0 && errno != EAGAIN && errno != EINTR) lose_server(errno);
      if (count < 0) continue;
      deadline_ += count * kEarnedByAByte;
      return count;
    }
  }

  std::unique_ptr<redisContext, void (*)(redisContext*)> context_;
  std::optional<TlsSession> tls_;
  Clock::time_point deadline_;
};

class Redis final : public Backend {
 public:
  Redis(RedisAddress address, const RedisOptions& options)
      : address_(std::move(address)), options_(options) {}

  std::string location() const override { return address_.display(); }

  std::optional<Bytes> get(const std::string& key) override {
    const Reply reply = call({"GET", key});
    if (reply->type != REDIS_REPLY_STRING) return std::nullopt;
    return copy_of(bytes_of({reply->str, reply->len}));
  }

  void put(const std::string& key, ByteSpan value) override {
    if (value.size() > std::size_t{512} << 20)
      throw LimitError("Redis takes no value of more than 512 MiB");
    call({"SET", key, text_of(value)});
  }

 private:
  static Reply unless_refused(Reply reply) {
    if (reply->type == REDIS_REPLY_ERROR)
      throw Error("the server says " + quote({reply->str, reply->len}));
    return reply;
  }

  Reply call(const Words& words) {
    const std::lock_guard lock(mutex_);
    if (Clock::now() < paused_until_) std::rethrow_exception(failure_);
    auto deadline = Clock::now() + address_.timeout.value_or(options_.timeout);
    // A server closes connections that have been idle, so an old one gets a second try.
    for (bool is_old = connection_.has_value();; is_old = false) {
      try {
        if (!connection_) {
          deadline += address_.connect_timeout;
          connection_ = logged_in(deadline);
        }
        return unless_refused(connection_->call(words, deadline));
      } catch (const IoError& error) {
        connection_.reset();
        if (is_old && error.code() != ETIMEDOUT) continue;
        failure_ = std::current_exception();
        paused_until_ = Clock::now() + options_.pause;
        throw;
      }
    }
  }

  Connection logged_in(Clock::time_point deadline) const {
    Connection connection(address_);
    if (!address_.user.empty() || !address_.password.empty()) {
      const Words with_user = {"AUTH", address_.user, address_.password};
      unless_refused(connection.call(
          address_.user.empty() ? Words{"AUTH", address_.password} : with_user, deadline));
    }
    if (address_.database != 0)
      unless_refused(connection.call({"SELECT", std::to_string(address_.database)}, deadline));
    return connection;
  }

  RedisAddress address_;
  RedisOptions options_;
  std::mutex mutex_;
  std::optional<Connection> connection_;
  std::exception_ptr failure_;
  Clock::time_point paused_until_;
};

}  // namespace

std::shared_ptr<Backend> redis_backend(const std::string& url, const RedisOptions& options) {
  return std::make_shared<Redis>(RedisAddress::parse(url), options);
}

}  // namespace tensorcas::cache
