#pragma once

#include <memory>

#include "torchlap/attention/kernel.hpp"

#include "torchlap/export.hpp"

namespace torchlap::attention {

namespace detail {
struct Choice;
}

/// A thread's choice of kernel, to hand to another thread. Null when there is none.
using Selection = std::shared_ptr<detail::Choice>;

/// The choice of this thread's innermost Scope, or null outside any.
TORCHLAP_API Selection current_selection();

/// While it lives, this thread's calls to `at::scaled_dot_product_attention` and to `plan(problem)`
/// run on the chosen kernel, and so does the attention of AOTInductor packages and of libtorch's
/// fused layer. Other threads are not affected.
class TORCHLAP_API Scope {
 public:
  /// Chooses `kernel` for this thread, and installs the hooks if nothing has yet.
  explicit Scope(Kernel kernel);
  /// In a model's own thread, takes over the choice of the thread that started the work. With null,
  /// the thread has no chosen kernel.
  explicit Scope(Selection selection);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  /// Restores the thread's earlier choice. Scopes must end in the reverse order of their making.
  ~Scope();

 private:
  Selection previous_;
};

/// Plans on this thread's kernel, or on `native` outside any Scope. A model calls this once a step
/// and the result once a layer. Throws as `plan(kernel, problem)` does.
TORCHLAP_API Attend plan(const Problem& problem);

/// The layouts that this thread's kernel takes with no copy, the preferred one first. Outside any
/// Scope that is `Layout::bhsd`.
TORCHLAP_API std::vector<Layout> current_layouts();

/// Installs the hooks on those calls, which the first Scope otherwise does.
/// libtorch reads its dispatch table without a lock, so a program that already serves on other
/// threads calls this before it starts them.
TORCHLAP_API void install_hook();

}  // namespace torchlap::attention
