// The stand-in itself: the other tests are worth only as much as these rules.
#include <ATen/ATen.h>
#include <cuda_runtime_api.h>

#include "cuda/counts.hpp"
#include "timing/cuda/kernels.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::testing {
namespace {

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, flags) == cudaSuccess);
  return stream;
}

cudaEvent_t recorded_on(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  REQUIRE(cudaEventCreate(&event) == cudaSuccess);
  REQUIRE(cudaEventRecord(event, stream) == cudaSuccess);
  return event;
}

double microseconds_between(cudaEvent_t start, cudaEvent_t end) {
  float milliseconds = 0;
  REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  REQUIRE(cudaEventElapsedTime(&milliseconds, start, end) == cudaSuccess);
  return 1e3 * milliseconds;
}

TEST_CASE("the stand-in says what it is") {
  CHECK_THAT(device_name(at::kCUDA), ContainsSubstring("stand-in") && ContainsSubstring("nothing"));
}

TEST_CASE("work is pending until its stream's clock has passed it") {
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  detail::launch_spin(first, 1'000'000);
  cudaEvent_t start = recorded_on(first);
  detail::launch_spin(first, 100'000);
  detail::launch_spin(first, 100'000);
  cudaEvent_t end = recorded_on(first);
  cudaEvent_t beside = recorded_on(second);
  CHECK(cudaEventQuery(beside) == cudaSuccess);
  CHECK(cudaEventQuery(end) == cudaErrorNotReady);
  float milliseconds = 0;
  CHECK(cudaEventElapsedTime(&milliseconds, start, end) == cudaErrorNotReady);
  cudaStreamWaitEvent(second, end);
  CHECK(microseconds_between(start, recorded_on(second)) == Approx(204));
}

TEST_CASE("the legacy stream waits for blocking streams, and for no others") {
  const bool blocks = GENERATE(false, true);
  cudaStream_t other = new_stream(blocks ? cudaStreamDefault : cudaStreamNonBlocking);
  cudaEvent_t start = recorded_on(nullptr);
  detail::launch_spin(other, 1'000'000);
  CHECK((microseconds_between(start, recorded_on(nullptr)) > 1000) == blocks);
}

TEST_CASE("a full queue makes the host wait, which ends a hold") {
  const int launches = GENERATE(1000, 1100);
  detail::HoldFlags flags{0, 0};
  detail::launch_hold(nullptr, &flags, 1, 20'000'000);
  for (int i = 0; i < launches; ++i) {
    detail::launch_spin(nullptr, 0);
  }
  flags.released = 1;
  cudaDeviceSynchronize();
  CHECK((flags.timed_out == 1) == (launches > 1024));
}

TEST_CASE("copies are real, and no block shows its last owner's bytes") {
  const at::Tensor values = at::arange(1, 65);
  const void* address = nullptr;
  {
    const at::Tensor copy = values.cuda();
    copy.slice(0, 8, 16).copy_(values.slice(0, 0, 8));
    CHECK(copy.clone().cpu().equal(
        at::cat({values.slice(0, 0, 8), values.slice(0, 0, 8), values.slice(0, 16)})));
    address = copy.data_ptr();
  }
  const at::Tensor computed = at::ones({64}, at::device(at::kCUDA).dtype(at::kLong));
  REQUIRE(computed.data_ptr() == address);
  CHECK(computed.cpu().count_nonzero().item<int>() == 0);
}

TEST_CASE("waits and copies from pageable memory are counted") {
  const at::Tensor on_device = at::ones({4}, at::kCUDA);
  CHECK(counts_of([&] { on_device.sum().item<float>(); }).waits == 1);
  CHECK(counts_of([&] { on_device.copy_(at::ones({4}), true); }).pageable_uploads == 1);
  CHECK(counts_of([&] { on_device.copy_(at::ones({4}).pin_memory(), true); }).pageable_uploads ==
        0);
}

TEST_CASE("a graph does its work at each replay, and none while it is captured") {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK(counts_of([&] { detail::launch_spin(stream, 100'000); }).launches == 0);
  cudaEvent_t captured = recorded_on(stream);
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  CHECK(cudaStreamQuery(stream) == cudaSuccess);
  CHECK(cudaEventQuery(captured) == cudaErrorCapturedEvent);
  cudaGetLastError();

  REQUIRE(cudaGraphInstantiateWithFlags(&executable, graph, 0) == cudaSuccess);
  CHECK(counts_of([&] { cudaGraphLaunch(executable, stream); }).replays == 1);
  cudaEvent_t start = recorded_on(stream);
  cudaGraphLaunch(executable, stream);
  CHECK(microseconds_between(start, recorded_on(stream)) == Approx(102));
}

TEST_CASE("a call that breaks a rule of capture invalidates it") {
  cudaStream_t stream = new_stream(cudaStreamDefault);
  cudaStream_t fork = new_stream();
  cudaEvent_t outside = recorded_on(fork);
  cudaError_t at_end = cudaErrorStreamCaptureInvalidated;
  void* memory = nullptr;
  cudaStreamCaptureStatus status{};
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal) == cudaSuccess);
  SECTION("allocating") { CHECK(cudaMalloc(&memory, 8) == cudaErrorStreamCaptureUnsupported); }
  SECTION("waiting") { CHECK(cudaStreamSynchronize(stream) == cudaErrorStreamCaptureUnsupported); }
  SECTION("asking of its event") {
    CHECK(cudaEventQuery(recorded_on(stream)) == cudaErrorCapturedEvent);
  }
  SECTION("the legacy stream") {
    CHECK_THROWS_WITH(detail::launch_spin(nullptr, 0),
                      ContainsSubstring("error " + std::to_string(cudaErrorStreamCaptureImplicit)));
  }
  SECTION("an event from outside") {
    CHECK(cudaStreamWaitEvent(stream, outside) == cudaErrorStreamCaptureIsolation);
  }
  SECTION("a fork must be joined") {
    const bool joins = GENERATE(false, true);
    cudaStreamWaitEvent(fork, recorded_on(stream));
    detail::launch_spin(fork, 0);
    if (joins) {
      cudaStreamWaitEvent(stream, recorded_on(fork));
    }
    at_end = joins ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
  }
  SECTION("but asking of the legacy stream does not") {
    CHECK(cudaStreamIsCapturing(nullptr, &status) == cudaErrorStreamCaptureImplicit);
    at_end = cudaSuccess;
  }
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(stream, &graph) == at_end);
  cudaGetLastError();
}

}  // namespace
}  // namespace torchlap::testing
