#pragma once

#include <cstddef>

namespace stand_in {

inline constexpr std::size_t kTotalMemory = std::size_t{80} << 30U;
// A block's shared memory, and the most that a kernel can ask for.
inline constexpr int kSharedMemory = 48 << 10;
inline constexpr int kMaxSharedMemory = 227 << 10;
inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int kMaxBlockDepth = 64;
/// Of a grid's second and third dimensions.
inline constexpr int kMaxGridSide = 65535;

}  // namespace stand_in
