#pragma once

#include "streams.hpp"

// The rules of stream capture, as the runtime's reference gives them under cudaStreamBeginCapture,
// cudaStreamEndCapture, cudaStreamIsCapturing, cudaThreadExchangeStreamCaptureMode and the
// cudaErrorStreamCapture codes. A call that breaks one also invalidates the capture.
namespace stand_in {

/// For the "potentially unsafe" calls, such as cudaMalloc.
cudaError_t allow_unsafe_call();
// For a query or a wait.
cudaError_t allow_wait(const CUstream_st& stream);
cudaError_t allow_wait(const CUevent_st& event);
cudaError_t allow_device_wait();

// These give nothing when no capture has a part in the call.
std::optional<cudaError_t> record_in_capture(CUstream_st& stream, const Work& work);
std::optional<cudaError_t> record_in_capture(CUstream_st& stream, CUevent_st& event);
/// Waiting for a captured event forks the capture to the stream, or joins a fork.
std::optional<cudaError_t> wait_in_capture(CUstream_st& stream, const CUevent_st& event);
/// False if the stream is not being captured.
bool record_unseen(const CUstream_st& stream, const std::function<void()>& effect);

}  // namespace stand_in
