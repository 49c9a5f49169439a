#include "clients/files/inflate.h"

#include <zlib.h>

#include <algorithm>

namespace tensorcas::files {

Inflated inflate_file(const File& deflated, Framing framing, std::uint64_t limit,
                      const std::function<void(std::uint64_t offset, ByteSpan)>& write) {
  using End = Inflated::End;
  constexpr int kWithGzipHeader = 16;
  const bool is_gzip = framing == Framing::kGzip;
  z_stream stream{};
  if (inflateInit2(&stream, is_gzip ? MAX_WBITS + kWithGzipHeader : -MAX_WBITS) != Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);

  Bytes input;
  Bytes output(std::clamp<std::uint64_t>(limit, 1 << 10, 1 << 18));
  std::uint64_t fetched = 0;
  const auto fetch = [&](std::uint64_t from, std::uint64_t most) {
    return deflated.read(from, std::min(most, deflated.size() - from));
  };
  for (std::uint64_t done = 0;;) {
    if (stream.avail_in == 0) {
      input = fetch(fetched, output.size());
      fetched += input.size();
      stream.next_in = reinterpret_cast<Bytef*>(input.data());
      stream.avail_in = static_cast<uInt>(input.size());
    }
    stream.next_out = reinterpret_cast<Bytef*>(output.data());
    stream.avail_out = static_cast<uInt>(output.size());
    const int status = inflate(&stream, Z_NO_FLUSH);
    const std::uint64_t size = output.size() - stream.avail_out;
    write(done, ByteSpan(output).first(std::min(size, limit - done)));
    if (size > limit - done) return {limit, End::kOverTheLimit};
    done += size;
    if (status == Z_OK) continue;
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_STREAM_END) return {done, status == Z_BUF_ERROR ? End::kCutOff : End::kDamaged};
    // A gzip file may be several, end to end. Like gzip, this ignores any other padding.
    if (!is_gzip || !starts_like_gzip(text_of(fetch(fetched - stream.avail_in, 3)))) return {done};
    inflateReset(&stream);
  }
}

}  // namespace tensorcas::files
