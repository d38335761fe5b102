#include "capture.hpp"

#include <map>
#include <set>
#include <thread>

#include "runtime.hpp"

// NOLINTBEGIN(readability-identifier-naming)
/// Its branches run one after another.
struct CUgraph_st {
  stand_in::Work whole;
  std::size_t nodes = 0;
};
struct CUgraphExec_st : CUgraph_st {};
// NOLINTEND(readability-identifier-naming)

namespace stand_in {
namespace {

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  CUstream_st* origin;
  std::unique_ptr<CUgraph_st> graph = std::make_unique<CUgraph_st>();
  bool is_invalid = false;
  /// Forks with work that nothing has waited for.
  std::set<const CUstream_st*> unjoined{};
};

struct Captures {
  std::map<unsigned long long, Capture> open;
  unsigned long long last_id = 0;
};

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

Capture* find_capture(unsigned long long id) {
  const auto found = lasting<Captures>().open.find(id);
  return found == lasting<Captures>().open.end() ? nullptr : &found->second;
}

cudaError_t invalidate(Capture& capture, cudaError_t error) {
  capture.is_invalid = true;
  return fail(error);
}

/// The capture, if there is one, that a use of this stream would depend on unasked.
Capture* implicit_dependency(const CUstream_st& stream) {
  for (auto& [id, capture] : lasting<Captures>().open) {
    if (&stream == &legacy_stream() && capture.origin->is_blocking) {
      return &capture;
    }
  }
  return nullptr;
}

bool forbids_unsafe_calls(const Capture& capture) {
  if (capture.thread == std::this_thread::get_id()) {
    return thread_mode != cudaStreamCaptureModeRelaxed &&
           capture.mode != cudaStreamCaptureModeRelaxed;
  }
  return thread_mode == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
}

}  // namespace

cudaError_t allow_unsafe_call() {
  for (auto& [id, capture] : lasting<Captures>().open) {
    if (forbids_unsafe_calls(capture)) {
      return invalidate(capture, cudaErrorStreamCaptureUnsupported);
    }
  }
  return cudaSuccess;
}

cudaError_t allow_wait(const CUstream_st& stream) {
  if (Capture* capture = implicit_dependency(stream)) {
    return invalidate(*capture, cudaErrorStreamCaptureImplicit);
  }
  Capture* capture = find_capture(stream.capture);
  return capture != nullptr ? invalidate(*capture, cudaErrorStreamCaptureUnsupported)
                            : allow_unsafe_call();
}

cudaError_t allow_wait(const CUevent_st& event) {
  if (Capture* capture = find_capture(event.capture)) {
    return invalidate(*capture, cudaErrorCapturedEvent);
  }
  return event.capture != 0 ? fail(cudaErrorCapturedEvent) : allow_unsafe_call();
}

cudaError_t allow_device_wait() {
  cudaError_t error = cudaSuccess;
  for (auto& [id, capture] : lasting<Captures>().open) {
    error = invalidate(capture, cudaErrorStreamCaptureUnsupported);
  }
  return error;
}

std::optional<cudaError_t> record_in_capture(CUstream_st& stream, const Work& work) {
  if (Capture* capture = implicit_dependency(stream)) {
    return invalidate(*capture, cudaErrorStreamCaptureImplicit);
  }
  Capture* capture = find_capture(stream.capture);
  if (capture == nullptr) {
    return std::nullopt;
  }
  if (capture->is_invalid) {
    return fail(cudaErrorStreamCaptureInvalidated);
  }
  if (&stream != capture->origin) {
    capture->unjoined.insert(&stream);
  }
  CUgraph_st& graph = *capture->graph;
  ++graph.nodes;
  graph.whole.seconds += work.seconds;
  graph.whole.effects.insert(graph.whole.effects.end(), work.effects.begin(), work.effects.end());
  return cudaSuccess;
}

std::optional<cudaError_t> record_in_capture(CUstream_st& stream, CUevent_st& event) {
  const Capture* capture = find_capture(stream.capture);
  if (capture == nullptr) {
    return std::nullopt;
  }
  if (capture->is_invalid) {
    return fail(cudaErrorStreamCaptureInvalidated);
  }
  event = {.flags = event.flags, .capture = capture->id, .stream = &stream};
  return cudaSuccess;
}

std::optional<cudaError_t> wait_in_capture(CUstream_st& stream, const CUevent_st& event) {
  Capture* mine = find_capture(stream.capture);
  Capture* theirs = find_capture(event.capture);
  if (theirs == nullptr) {
    return mine != nullptr && event.mark
               ? std::optional(invalidate(*mine, cudaErrorStreamCaptureIsolation))
               : std::nullopt;
  }
  if (&stream == &legacy_stream()) {
    return invalidate(*theirs, cudaErrorStreamCaptureImplicit);
  }
  if (mine != nullptr && mine != theirs) {
    return invalidate(*mine, cudaErrorStreamCaptureMerge);
  }
  stream.capture = theirs->id;
  if (theirs->unjoined.erase(event.stream) > 0 && &stream != theirs->origin) {
    theirs->unjoined.insert(&stream);
  }
  return cudaSuccess;
}

bool record_unseen(const CUstream_st& stream, const std::function<void()>& effect) {
  const Capture* capture = find_capture(stream.capture);
  if (capture != nullptr) {
    capture->graph->whole.effects.push_back(effect);
  }
  return capture != nullptr;
}

}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const auto held = lock();
  CUstream_st& stream = stream_of(handle);
  if (&stream == &legacy_stream()) {
    return fail(cudaErrorStreamCaptureUnsupported);
  }
  if (find_capture(stream.capture) != nullptr) {
    return fail(cudaErrorIllegalState);
  }
  auto& captures = lasting<Captures>();
  stream.capture = ++captures.last_id;
  captures.open.emplace(stream.capture,
                        Capture{stream.capture, mode, std::this_thread::get_id(), &stream});
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const auto held = lock();
  *graph = nullptr;
  const CUstream_st& stream = stream_of(handle);
  Capture* capture = find_capture(stream.capture);
  if (capture == nullptr) {
    return fail(cudaErrorIllegalState);
  }
  if (capture->origin != &stream) {
    return invalidate(*capture, cudaErrorStreamCaptureUnmatched);
  }
  if (capture->mode != cudaStreamCaptureModeRelaxed &&
      capture->thread != std::this_thread::get_id()) {
    return invalidate(*capture, cudaErrorStreamCaptureWrongThread);
  }
  Capture ended = std::move(lasting<Captures>().open.extract(stream.capture).mapped());
  if (ended.is_invalid) {
    return fail(cudaErrorStreamCaptureInvalidated);
  }
  return ended.unjoined.empty() ? give(graph, ended.graph.release())
                                : fail(cudaErrorStreamCaptureUnjoined);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* count) {
  const auto held = lock();
  const CUstream_st& stream = stream_of(handle);
  if (implicit_dependency(stream) != nullptr) {
    return fail(cudaErrorStreamCaptureImplicit);  // asking leaves the capture valid
  }
  const Capture* capture = find_capture(stream.capture);
  if (capture == nullptr) {
    return give(status, cudaStreamCaptureStatusNone);
  }
  give(id, capture->id);
  give(graph, capture->graph.get());
  give(dependencies, nullptr);
  give(edges, nullptr);
  give(count, 0);
  return give(status, capture->is_invalid ? cudaStreamCaptureStatusInvalidated
                                          : cudaStreamCaptureStatusActive);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/, size_t* count) {
  return give(count, graph->nodes);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return give(executable, new CUgraphExec_st{*graph});
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  const auto held = lock();
  if (Capture* capture = find_capture(stream_of(handle).capture)) {
    return invalidate(*capture, cudaErrorStreamCaptureUnsupported);
  }
  return submit(handle, executable->whole, &counts().replays);
}
}
// NOLINTEND(readability-identifier-naming)
