#pragma once

// A stand-in for the CUDA runtime, the driver, cuBLAS and cuDNN: one sm_90 device with 80 GB, under
// which a CUDA build of libtorch runs all of its host code. It is preloaded. Copies are real, and
// kernels are checked, counted and take virtual time, but compute nothing.

/// What a test may ask of it.
struct CudaStandInCounts {
  /// Kernels and memsets, those of cuBLAS and cuDNN too. One that is captured does not count.
  long long launches = 0;
  long long replays = 0;
  /// Calls that make the host wait for the device, whether or not it was busy.
  long long waits = 0;
  long long uploads = 0;
  /// The uploads from memory that is not pinned, which may wait for the stream.
  long long pageable_uploads = 0;
  long long downloads = 0;
  long long device_copies = 0;
};

extern "C" CudaStandInCounts cuda_stand_in_counts();
