#pragma once

#include "torchlap/attention/scope.hpp"
#include "torchlap/cli/main.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/report/reporters.hpp"
#include "torchlap/run/study.hpp"
#include "torchlap/timing/device.hpp"
#include "torchlap/version.hpp"
