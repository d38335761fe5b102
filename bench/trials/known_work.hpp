#pragma once

#include <cstdint>

/// Work whose time is in proportion to `units`; 1,000 take about a millisecond. It is a library of
/// its own, so that every tool, in C++ or Python, times the same machine code.
extern "C" void known_work(std::int64_t units);
