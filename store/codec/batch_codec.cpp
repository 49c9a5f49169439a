#include "store/codec/batch_codec.h"

#include "store/device/copy_path.h"
#include "support/checksum.h"

namespace tensorcas {
namespace {

class CpuCodec final : public BatchCodec {
 public:
  explicit CpuCodec(Hooks hooks) : hooks_(std::move(hooks)) {}

  void encode(std::span<const EncodeJob> jobs, const FetchBase& base_of,
              const Take<EncodeResult>& take) override {
    if (!encoder_) encoder_.emplace();
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      const auto& [buffer, elements, seed] = jobs[i];
      const ByteSpan bytes = on_host(buffer, object_);
      const std::optional<ConstBuffer> base = base_of(i);
      take(i, {base ? encoder_->encode_delta(bytes, on_host(*base, base_), elements)
                    : encoder_->encode(bytes, elements),
               checksum(bytes, seed)});
    }
  }

  void decode(std::span<const DecodeJob> jobs, const FetchBase& base_of,
              const Take<DecodeResult>& take) override {
    if (!decoder_) decoder_.emplace();
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      DecodeResult result;
      try {
        result.bytes = decode_one(jobs[i], on_host(base_of(i).value_or(ConstBuffer()), base_));
      } catch (const Error&) {
        result.failure = std::current_exception();
      }
      take(i, result);
    }
  }

 private:
  ByteSpan decode_one(const DecodeJob& job, ByteSpan base) {
    const auto& [data, size, device, stream] = job.into;
    std::byte* room = device.is_cpu() ? static_cast<std::byte*>(data) : nullptr;
    const ByteSpan bytes = decoder_->decode(job.encoded, size, base, room);
    if (checksum(bytes, job.seed) != job.checksum) throw CorruptError("its checksum fails");
    if (data != nullptr && data != bytes.data()) {
      copy_bytes({data, bytes.data(), size, device, stream, /*to_device=*/true}, hooks_);
    }
    return room != nullptr ? ByteSpan(room, size) : bytes;
  }

  ByteSpan on_host(const ConstBuffer& buffer, Bytes& copy) const {
    if (buffer.device.is_cpu()) return {static_cast<const std::byte*>(buffer.data), buffer.size};
    copy.resize(buffer.size);
    copy_bytes({copy.data(), buffer.data, buffer.size, buffer.device, buffer.stream}, hooks_);
    return copy;
  }

  Hooks hooks_;
  std::optional<Encoder> encoder_;
  std::optional<Decoder> decoder_;
  Bytes object_;
  Bytes base_;
};

}  // namespace

std::unique_ptr<BatchCodec> make_cpu_codec(const Hooks& hooks) {
  return std::make_unique<CpuCodec>(hooks);
}

}  // namespace tensorcas
