// cuBLAS and cuDNN link the runtime statically, out of reach, so they are replaced whole. Neither
// checks shapes or support here: every call succeeds, and is one kernel.
#include <cublasLt.h>
#include <cudnn_graph.h>

#include "capture.hpp"
#include "runtime.hpp"

namespace stand_in {
namespace {

struct Handle {
  cudaStream_t stream = nullptr;
  int math_mode = 0;
  int pointer_mode = 0;
};

/// Gives 0, or the library's code for a failed launch.
int run_library_kernel(cudaStream_t stream, int failure) {
  const auto held = lock();
  return submit(stream, {.seconds = kKernelGap + 5e-6}, &counts().launches) == cudaSuccess
             ? 0
             : failure;
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

#define STAND_IN_PRODUCT(name)                                                 \
  STAND_IN_ENTRY(name, Handle* handle) {                                       \
    return run_library_kernel(handle->stream, CUBLAS_STATUS_EXECUTION_FAILED); \
  }
#define STAND_IN_DESCRIPTOR(name)                                                      \
  STAND_IN_ENTRY(name##Create, void** made) { return give(made, &lasting<Handle>()); } \
  STAND_IN_SUCCEEDS(name##SetAttribute)                                                \
  STAND_IN_SUCCEEDS(name##Destroy)

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

// The real one allocates, so a handle cannot be made inside a capture.
STAND_IN_ENTRY(cublasCreate_v2, Handle** handle) {
  const auto held = lock();
  if (allow_unsafe_call() != cudaSuccess) {
    return CUBLAS_STATUS_NOT_INITIALIZED;
  }
  return give(handle, new Handle);
}
STAND_IN_ENTRY(cublasDestroy_v2, Handle* handle) {
  delete handle;
  return 0;
}
STAND_IN_ENTRY(cublasSetStream_v2, Handle* handle, cudaStream_t stream) {
  return give(&handle->stream, stream);
}
STAND_IN_ENTRY(cublasSetMathMode, Handle* handle, int mode) {
  return give(&handle->math_mode, mode);
}
STAND_IN_ENTRY(cublasGetMathMode, Handle* handle, int* mode) {
  return give(mode, handle->math_mode);
}
STAND_IN_ENTRY(cublasSetPointerMode_v2, Handle* handle, int mode) {
  return give(&handle->pointer_mode, mode);
}
STAND_IN_ENTRY(cublasGetPointerMode_v2, Handle* handle, int* mode) {
  return give(mode, handle->pointer_mode);
}
STAND_IN_SUCCEEDS(cublasSetWorkspace_v2)
STAND_IN_PRODUCT(cublasGemmEx)
STAND_IN_PRODUCT(cublasGemmStridedBatchedEx)
STAND_IN_PRODUCT(cublasSgemmEx)
STAND_IN_PRODUCT(cublasDotEx)
STAND_IN_PRODUCT(cublasSgemm_v2)
STAND_IN_PRODUCT(cublasSgemmStridedBatched)
STAND_IN_PRODUCT(cublasSgemv_v2)
STAND_IN_PRODUCT(cublasSdot_v2)
STAND_IN_PRODUCT(cublasDgemm_v2)
STAND_IN_PRODUCT(cublasDgemmStridedBatched)
STAND_IN_PRODUCT(cublasDgemv_v2)
STAND_IN_PRODUCT(cublasDdot_v2)

STAND_IN_DESCRIPTOR(cublasLtMatmulDesc)
STAND_IN_DESCRIPTOR(cublasLtMatrixLayout)
STAND_IN_DESCRIPTOR(cublasLtMatmulPreference)
STAND_IN_ENTRY(cublasLtMatmulAlgoGetHeuristic, void*, void*, void*, void*, void*, void*, void*, int,
               cublasLtMatmulHeuristicResult_t* results, int* count) {
  *results = {};
  return give(count, 1);
}
STAND_IN_ENTRY(cublasLtMatmul, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
               void*, void*, void*, void*, size_t, cudaStream_t stream) {
  return run_library_kernel(stream, CUBLAS_STATUS_EXECUTION_FAILED);
}

// cuDNN's graph API, for convolutions and attention: one engine, with no workspace, takes any
// graph.
STAND_IN_ENTRY(cudnnCreate, Handle** handle) { return give(handle, new Handle); }
STAND_IN_ENTRY(cudnnSetStream, Handle* handle, cudaStream_t stream) {
  return give(&handle->stream, stream);
}
STAND_IN_ENTRY(cudnnGetStream, Handle* handle, cudaStream_t* stream) {
  return give(stream, handle->stream);
}
STAND_IN_ENTRY(cudnnBackendCreateDescriptor, int /*type*/, void** made) {
  return give(made, &lasting<Handle>());
}
STAND_IN_SUCCEEDS(cudnnBackendSetAttribute)
STAND_IN_SUCCEEDS(cudnnBackendFinalize)
STAND_IN_SUCCEEDS(cudnnBackendDestroyDescriptor)
STAND_IN_ENTRY(cudnnBackendGetAttribute, void* /*descriptor*/, cudnnBackendAttributeName_t name,
               cudnnBackendAttributeType_t type, int64_t wanted, int64_t* count, void* values) {
  if (type == CUDNN_TYPE_INT64 && wanted > 0) {
    give(static_cast<int64_t*>(values), name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
  } else if (type == CUDNN_TYPE_INT32 && wanted > 0) {
    give(static_cast<int32_t*>(values), 0);
  }
  return give(count, type == CUDNN_TYPE_INT64 || name == CUDNN_ATTR_ENGINEHEUR_RESULTS ||
                         name == CUDNN_ATTR_ENGINECFG_ENGINE);
}
STAND_IN_ENTRY(cudnnBackendExecute, Handle* handle) {
  return run_library_kernel(handle->stream, CUDNN_STATUS_EXECUTION_FAILED);
}
}
// NOLINTEND(readability-identifier-naming)
