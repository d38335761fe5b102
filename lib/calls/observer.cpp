// Compiled with NDEBUG: without it, `RecordFunction::inputs` asserts a flag that a release libtorch
// never sets.
#include "calls/observer.hpp"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace torchlap::detail {
namespace {

// libtorch's callbacks are plain function pointers, so what they serve is kept here.

struct ActiveObserver {
  const OperatorObserver* observer;
  int depth = 0;
};
/// Empty on a thread that has only inherited another's callback.
thread_local std::vector<ActiveObserver> active_observers;
thread_local at::CallbackHandle shared_callback = 0;

// No mutex, which a process that forks during the run could inherit locked.
std::atomic<const OperatorObserver*> every_thread_observer = nullptr;
std::atomic<int> threads_being_told = 0;
/// Counts those observers, since another thread's operator may outlast the one that saw it start.
std::atomic<std::uint64_t> every_thread_turn = 0;

struct Started : at::ObserverContext {
  std::uint64_t turn = every_thread_turn;
};

/// Gives whether the observer of that turn is still there.
bool tell_every_thread_observer(OnOperator OperatorObserver::* event,
                                const at::RecordFunction& call, const Started& started) {
  ++threads_being_told;
  const auto done = c10::make_scope_exit([] { --threads_being_told; });
  const OperatorObserver* observer = every_thread_observer;
  const bool is_there = observer != nullptr && started.turn == every_thread_turn;
  if (is_there && observer->*event) {
    (observer->*event)({call.name()});
  }
  return is_there;
}

std::unique_ptr<at::ObserverContext> tell_of_start(const at::RecordFunction& call) {
  for (ActiveObserver& active : active_observers) {
    ++active.depth;  // for all, before any can throw
  }
  for (const auto& [observer, depth] : active_observers) {
    if (observer->start) {
      observer->start({.name = call.name(),
                       .depth = depth - 1,
                       .arguments = observer->wants_arguments ? call.inputs()
                                                              : c10::ArrayRef<const c10::IValue>(),
                       .overload = call.overload_name()});
    }
  }
  return nullptr;
}

void tell_of_end(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  for (ActiveObserver& active : active_observers) {
    --active.depth;
  }
  for (const auto& [observer, depth] : active_observers) {
    if (observer->end) {
      observer->end({.name = call.name(), .depth = depth, .outputs = call.outputs()});
    }
  }
}

/// One callback serves all of a thread's observers, and asks for what any of them wants.
void renew_shared_callback() {
  if (shared_callback != 0) {
    at::removeCallback(std::exchange(shared_callback, 0));
  }
  const auto any_wants = [](bool OperatorObserver::* wish) {
    return std::ranges::any_of(active_observers,
                               [&](const ActiveObserver& one) { return one.observer->*wish; });
  };
  if (!active_observers.empty()) {
    shared_callback =
        at::addThreadLocalCallback(at::RecordFunctionCallback(tell_of_start, tell_of_end)
                                       .needsInputs(any_wants(&OperatorObserver::wants_arguments))
                                       .needsOutputs(any_wants(&OperatorObserver::wants_outputs))
                                       .scopes({at::RecordScope::FUNCTION}));
  }
}

}  // namespace

void observe_operators(const OperatorObserver& observer, const std::function<void()>& run) {
  active_observers.push_back({&observer});
  const auto stop = c10::make_scope_exit([] {
    active_observers.pop_back();
    renew_shared_callback();
  });
  renew_shared_callback();
  run();
}

void observe_every_thread(const OperatorObserver& observer, const std::function<void()>& run) {
  const auto start = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    auto started = std::make_unique<Started>();
    if (!tell_every_thread_observer(&OperatorObserver::start, call, *started)) {
      return nullptr;
    }
    return started;
  };
  const auto end = [](const at::RecordFunction& call, at::ObserverContext* context) {
    if (const auto* started = dynamic_cast<const Started*>(context)) {
      tell_every_thread_observer(&OperatorObserver::end, call, *started);
    }
  };
  ++every_thread_turn;
  every_thread_observer = &observer;
  const at::CallbackHandle handle = at::addGlobalCallback(
      at::RecordFunctionCallback(start, end).scopes({at::RecordScope::FUNCTION}));
  const auto stop = c10::make_scope_exit([&] {
    at::removeCallback(handle);
    every_thread_observer = nullptr;
    while (threads_being_told > 0) {
      std::this_thread::yield();
    }
  });
  run();
}

void on_next_operator(std::function<void()> action) {
  thread_local std::function<void()> waiting;
  thread_local at::CallbackHandle handle = 0;
  const auto tell = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (waiting && std::uncaught_exceptions() == 0 &&
        std::string_view(call.name()).starts_with("aten::")) {
      waiting();
      on_next_operator({});
    }
    return nullptr;
  };
  waiting = std::move(action);
  if (waiting && handle == 0) {
    handle = at::addThreadLocalCallback(
        at::RecordFunctionCallback(tell).scopes({at::RecordScope::FUNCTION}));
  } else if (!waiting && handle != 0) {
    at::removeCallback(std::exchange(handle, 0));
  }
}

bool runs_backward_pass(const std::function<void()>& run) {
  // On a GPU the callback is called on autograd's own thread, which inherits it.
  static std::atomic<std::int64_t> nodes = 0;
  const auto count = [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> {
    ++nodes;
    return nullptr;
  };
  const std::int64_t before = nodes;
  const at::CallbackHandle handle = at::addThreadLocalCallback(
      at::RecordFunctionCallback(count).scopes({at::RecordScope::BACKWARD_FUNCTION}));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(handle); });
  run();
  return nodes != before;
}

}  // namespace torchlap::detail
