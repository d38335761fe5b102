#include "timing/cuda/graphs.hpp"

#include <ATen/ATen.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/version.h>

#include <algorithm>

#include "core/strings.hpp"
#include "timing/cuda/kernels.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::detail {
namespace {

using Work = std::function<void()>;
using Generators = std::vector<at::Generator>;
using c10::cuda::CUDAStream;

struct Uploads {
  /// One that is not being captured.
  CUDAStream stream;
  std::vector<at::Tensor> tensors;
};
thread_local Uploads* uploads_of_capture = nullptr;

/// The default stream cannot be captured, and one from libtorch's pool may be the pipeline's too.
/// cuBLAS keeps a workspace for each stream that it has seen, so these are used again.
std::shared_ptr<CUDAStream> unused_capture_stream(c10::Device device) {
  thread_local std::vector<std::shared_ptr<CUDAStream>> streams;
  const auto unused = std::ranges::find_if(streams, [&](const std::shared_ptr<CUDAStream>& stream) {
    return stream.use_count() == 1 && stream->device() == device;
  });
  if (unused != streams.end()) {
    return *unused;
  }
  cudaStream_t made = nullptr;
  C10_CUDA_CHECK(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
  return streams.emplace_back(
      std::make_shared<CUDAStream>(c10::cuda::getStreamFromExternal(made, device.index())));
}

/// No two share a stream. Its workspace lies in the pool that first needed it, and after 2.11 it is
/// freed with any graph of that stream, while another pool's graphs would still write to it.
struct GraphPool {
  c10::MempoolId_t id;
  std::shared_ptr<CUDAStream> stream;
};

/// In 2.14 a generator joins the graph by itself, at its first draw.
template <class TorchGraph>
void register_generator([[maybe_unused]] TorchGraph& graph,
                        [[maybe_unused]] const at::Generator& generator) {
  if constexpr (requires { graph.register_generator_state(generator); }) {
    graph.register_generator_state(generator);
  }
}

void begin_capture(at::cuda::CUDAGraph& graph, c10::MempoolId_t pool,
                   const Generators& generators) {
  // A generator keeps tensors that later captures write to, in whatever mode those are.
  const c10::InferenceMode ordinary(false);
  for (const at::Generator& generator : generators) {
    register_generator(graph, generator);
  }
  // The thread-local mode leaves other threads their calls.
  graph.capture_begin(pool, cudaStreamCaptureModeThreadLocal);
}

/// The first line of what `work` throws.
std::optional<std::string> fault_of(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const std::exception& error) {
    return std::string(first_line(error.what()));
  }
}

/// When `capture_end` throws, libtorch leaves its allocators and generators capturing: the cache is
/// never freed again, and every random draw throws (pytorch issue 171263).
void recover(std::unique_ptr<at::cuda::CUDAGraph> failed, c10::Device device, c10::MempoolId_t pool,
             const Generators& generators) {
  namespace allocator = c10::cuda::CUDACachingAllocator;
  cudaGetLastError();
  if (!fault_of([&] { allocator::endAllocateToPool(device.index(), pool); })) {
    allocator::releasePool(device.index(), pool);
#if TORCH_VERSION_MINOR >= 11
    at::HostAllocator& pinned = *at::getHostAllocator(at::kCUDA);
    if (!fault_of([&] { pinned.end_allocate_to_pool(pool); })) {
      pinned.release_pool(pool);
    }
#endif
    // Never destroyed, since some versions would then release the pool again.
    thread_local auto* const abandoned = new std::vector<std::unique_ptr<at::cuda::CUDAGraph>>();
    abandoned->push_back(std::move(failed));
  }
  // Only a capture that ends well takes a generator out of that state.
  at::cuda::CUDAGraph trivial;
  begin_capture(trivial, {0, 0}, generators);
  launch_spin(c10::cuda::getCurrentCUDAStream(), 0);
  trivial.capture_end();
}

class CudaGraph : public Graph {
 public:
  CudaGraph(c10::Device device, std::shared_ptr<GraphPool> pool, const Generators& generators,
            const Work& work)
      : pool_(std::move(pool)), uploads_{c10::cuda::getCurrentCUDAStream(device.index())} {
    const c10::cuda::CUDAStreamGuard guard(*pool_->stream);
    begin_capture(*graph_, pool_->id, generators);
    uploads_of_capture = &uploads_;
    const auto forget = c10::make_scope_exit([] { uploads_of_capture = nullptr; });
    const std::optional<std::string> in_work = fault_of(work);
    const std::optional<std::string> at_end = fault_of([&] { graph_->capture_end(); });
    if (at_end) {
      recover(std::move(graph_), device, pool_->id, generators);
    }
    if (in_work || at_end) {
      throw Unsupported("the work cannot be captured in a CUDA graph: " +
                        (in_work ? *in_work : *at_end));
    }
  }

  void replay() override { graph_->replay(); }

 private:
  std::shared_ptr<GraphPool> pool_;
  Uploads uploads_;
  std::unique_ptr<at::cuda::CUDAGraph> graph_ = std::make_unique<at::cuda::CUDAGraph>();
};

}  // namespace

GraphCapturer cuda_capturer(c10::Device device, const std::vector<at::Generator>& generators) {
  // A pool ends with its last graph, and cannot be used again.
  const auto live_pool = std::make_shared<std::weak_ptr<GraphPool>>();
  return [device, generators, live_pool](const Work& work) {
    const c10::cuda::CUDAGuard guard(device);
    synchronize(device);
    std::shared_ptr<GraphPool> pool = live_pool->lock();
    if (!pool) {
      // A pool cannot use the allocator's cached blocks, and they cannot be freed during a capture.
      c10::cuda::CUDACachingAllocator::emptyCache();
      pool = std::make_shared<GraphPool>(
          GraphPool{at::cuda::graph_pool_handle(), unused_capture_stream(device)});
      *live_pool = pool;
    }
    return std::make_unique<CudaGraph>(device, std::move(pool), generators, work);
  };
}

std::optional<at::Tensor> upload_outside_capture(const at::Tensor& host, c10::Device device) {
  if (uploads_of_capture == nullptr) {
    return std::nullopt;
  }
  // Allocating and waiting are safe on the other stream, but only this mode allows them.
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
  const c10::cuda::CUDAStreamGuard outside(uploads_of_capture->stream);
  return uploads_of_capture->tensors.emplace_back(host.to(device));
}

}  // namespace torchlap::detail
