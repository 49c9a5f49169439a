// Graph capture on a single stream, and what it forbids meanwhile. A graph is a list of work, and
// an executable graph is a copy of that list.

#include <algorithm>
#include <utility>

#include "tests/emulation/state.h"

namespace emulation {
namespace {

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

}  // namespace

bool breaks_a_capture() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return false;
  bool breaks = false;
  for (const CUstream_st& stream : state().streams) {
    if (stream.capture != nullptr && stream.capture->mode == cudaStreamCaptureModeGlobal) {
      breaks = stream.capture->invalidated = true;
    }
  }
  return breaks;
}

bool a_blocking_stream_captures() {
  return std::ranges::any_of(state().streams, [](const CUstream_st& stream) {
    return stream.capture != nullptr && stream.blocking && stream.device == current_device();
  });
}

// NOLINTBEGIN(readability-identifier-naming): CUDA's own names.
extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return reliable_call([&] {
    std::swap(*mode, thread_mode);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*dependencies*/,
                                     const void** /*edges*/, std::size_t* dependency_count) {
  return call([&] {
    if (stream == nullptr && a_blocking_stream_captures()) return cudaErrorStreamCaptureImplicit;
    CUgraph_st* capture = resolve(stream).capture;
    *status = capture != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    if (id != nullptr && capture != nullptr) *id = capture->id;
    if (graph != nullptr) *graph = capture;
    if (dependency_count != nullptr) *dependency_count = 0;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  static unsigned long long captures = 0;
  return call([&] {
    resolve(stream).capture = new CUgraph_st{.mode = mode, .id = ++captures};
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return reliable_call([&] {
    *graph = std::exchange(resolve(stream).capture, nullptr);
    if (!(*graph)->invalidated) return cudaSuccess;
    delete std::exchange(*graph, nullptr);
    return cudaErrorStreamCaptureInvalidated;
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, std::size_t* count) {
  *count = graph->nodes.size();
  return noted(nodes == nullptr ? cudaSuccess : cudaErrorNotSupported);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraph_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *executable = new CUgraph_st(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraph_t executable, cudaStream_t stream) {
  return enqueue(stream, [nodes = executable->nodes] {
    for (const auto& node : nodes) node();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraph_t executable) { return cudaGraphDestroy(executable); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace emulation
