// Streams and events.
#include "streams.hpp"

#include <set>

#include "capture.hpp"
#include "runtime.hpp"

namespace stand_in {
namespace {

struct BlockingStreams : std::set<CUstream_st*> {};

CUstream_st* make_stream(bool is_blocking, int priority) {
  auto* stream = new CUstream_st{is_blocking, priority};
  if (is_blocking) {
    lasting<BlockingStreams>().insert(stream);
  }
  return stream;
}

void await_pending(CUstream_st& other, Work& work) {
  if (!other.queue.pending.empty()) {
    work.awaits.push_back(std::make_shared<Mark>());
    enqueue(other.queue, {.reaches = work.awaits.back()});
  }
}

/// The legacy stream waits for every blocking stream, and they wait for it.
void add_implicit_waits(CUstream_st& stream, Work& work) {
  if (&stream == &legacy_stream()) {
    for (CUstream_st* blocking : lasting<BlockingStreams>()) {
      await_pending(*blocking, work);
    }
  } else if (stream.is_blocking) {
    await_pending(legacy_stream(), work);
  }
}

bool is_reached(cudaEvent_t event) { return !event->mark || event->mark->reached_at; }

cudaError_t wait_for(const std::function<bool()>& done) {
  ++counts().waits;
  wait_until(done);
  return cudaSuccess;
}

cudaError_t answer_query(const std::function<bool()>& done) {
  spend(kCallCost);
  return done() ? cudaSuccess : cudaErrorNotReady;
}

using Wait = cudaError_t (*)(const std::function<bool()>&);

cudaError_t look_at(cudaStream_t handle, Wait how) {
  const auto held = lock();
  CUstream_st& stream = stream_of(handle);
  const cudaError_t error = allow_wait(stream);
  return error != cudaSuccess ? error : how([&] { return stream.queue.pending.empty(); });
}

cudaError_t look_at(cudaEvent_t event, Wait how) {
  const auto held = lock();
  const cudaError_t error = allow_wait(*event);
  return error != cudaSuccess ? error : how([&] { return is_reached(event); });
}

}  // namespace

CUstream_st& legacy_stream() { return lasting<CUstream_st>(); }

CUstream_st& stream_of(cudaStream_t handle) {
  // NOLINTBEGIN(performance-no-int-to-ptr): CUDA's constants
  if (handle == cudaStreamPerThread) {
    thread_local CUstream_st* const own = make_stream(true, 0);
    return *own;
  }
  return handle == nullptr || handle == cudaStreamLegacy ? legacy_stream() : *handle;
  // NOLINTEND(performance-no-int-to-ptr)
}

cudaError_t submit(cudaStream_t handle, Work work, long long* count, double cost) {
  CUstream_st& stream = stream_of(handle);
  if (const std::optional<cudaError_t> recorded = record_in_capture(stream, work)) {
    return *recorded;
  }
  spend(cost);
  add_implicit_waits(stream, work);
  enqueue(stream.queue, std::move(work));
  if (count != nullptr) {
    ++*count;
  }
  return cudaSuccess;
}

void submit_unseen(cudaStream_t handle, std::function<void()> effect) {
  CUstream_st& stream = stream_of(handle);
  if (!record_unseen(stream, effect)) {
    after_pending(stream.queue, std::move(effect));
  }
}

}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  const auto held = lock();
  return give(stream, make_stream((flags & cudaStreamNonBlocking) == 0, priority));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

// Its pending work still runs, so it is never freed.
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  const auto held = lock();
  return give(priority, stream_of(stream).priority);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return look_at(stream, answer_query); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return look_at(stream, wait_for); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return look_at(event, answer_query); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return look_at(event, wait_for); }

cudaError_t cudaDeviceSynchronize() {
  const auto held = lock();
  const cudaError_t error = allow_device_wait();
  return error != cudaSuccess ? error : wait_for(is_idle);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return give(event, new CUevent_st{flags});
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const auto held = lock();
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned flags) {
  const auto held = lock();
  if (flags != cudaEventRecordDefault) {
    return fail(cudaErrorNotSupported);
  }
  CUstream_st& stream = stream_of(handle);
  if (const std::optional<cudaError_t> recorded = record_in_capture(stream, *event)) {
    return *recorded;
  }
  *event = {event->flags, std::make_shared<Mark>()};
  return submit(handle, {.reaches = event->mark}, nullptr, kCallCost);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto held = lock();
  for (cudaEvent_t event : {start, end}) {
    if (!event->mark || (event->flags & cudaEventDisableTiming) != 0) {
      return fail(cudaErrorInvalidResourceHandle);
    }
  }
  if (!is_reached(start) || !is_reached(end)) {
    return cudaErrorNotReady;
  }
  return give(milliseconds, 1e3 * (*end->mark->reached_at - *start->mark->reached_at));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  const auto held = lock();
  if (const std::optional<cudaError_t> joined = wait_in_capture(stream_of(handle), *event)) {
    return *joined;
  }
  return event->mark ? submit(handle, {.awaits = {event->mark}}, nullptr, kCallCost) : cudaSuccess;
}
}
// NOLINTEND(readability-identifier-naming)
