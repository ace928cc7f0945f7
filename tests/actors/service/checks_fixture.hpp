// The checker, for the client alice beside the client bob.
#pragma once

#include <gtest/gtest.h>

#include "actors/service/requests/checker.hpp"
#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::service {

using test::Flags;
using test::operator|;  // NOLINT(misc-unused-using-decls): it overlooks operators.

// `pool_` is the allow_dir, and has the shared folder `models`. Paths here start at `root_`, which holds the
// two clients' folders.
class Checks : public testing::Test {
 protected:
  Checks() {
    write("alice/rows.jsonl", "");
    write("bob/secret", "hidden: [");
    write("../models/llama/config.json", read_file(test::fixture("models/llama/config.json")));
  }

  Confinement confinement(Consents consents = {}) const {
    return {{.allow_dir = {pool_}, .consents = consents, .clients = {"alice", "bob"}}, record_, environment_};
  }

  CheckedJob check(const Flags& flags, bool over_tcp = true, Consents consents = {}, int64_t gpus = 0) const {
    const JobHost host{.working_folder = over_tcp ? pool_ : root_ / "alice",
                       .slots = Slots(4, gpus, 4),
                       .confinement = confinement(consents)};
    const Flags job{{"model_name_or_path", "../../models/llama"}, {"dataset_name", "rows.jsonl"}};
    message::Submit submit{.settings = test::given(job | flags), .directory = directory_};
    if (over_tcp) submit.asker.caller.key_name = "alice";
    return check_job(submit, host);
  }

  // Its code and its message, or "ok".
  std::string answer_to(const Flags& flags, Consents consents = {}) const {
    try {
      check(flags, true, consents);
    } catch (const Refusal& refusal) {
      return fmt::format("{} {}", refusal.code(), refusal.what());
    } catch (const InputError& error) {
      return fmt::format("invalid_job {}", error.what());
    }
    return "ok";
  }

  testing::AssertionResult is_forbidden(const Flags& flags,
                                        std::string_view part = "outside the folders") const {
    return test::mentions(answer_to(flags), {"forbidden", part});
  }

  void write(const std::string& name, const std::string& text) const { write_files(root_, {{name, text}}); }

  void link(const std::string& name, const std::filesystem::path& target) const {
    create_directories((root_ / name).parent_path());
    create_symlink(target, root_ / name);
  }

  test::Scratch scratch_;
  const std::filesystem::path pool_ = canonical(scratch_.path()) / "pool";
  const std::filesystem::path root_ = pool_ / "troupe-clients";
  PlaceRecord record_;
  Environment environment_;
  std::string directory_;
};

}  // namespace troupe::service
