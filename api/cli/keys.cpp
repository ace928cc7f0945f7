#include "api/cli/commands.hpp"
#include "api/cli/json_output.hpp"
#include "comm/control/curve_keys.hpp"
#include "core/error.hpp"
#include "io/input_file.hpp"

namespace troupe {

void run_command(const KeysCommand& command, const Environment& /*environment*/) {
  if (!std::filesystem::path(command.name).has_filename())
    throw InputError("'{}' names no file; give a name such as alice or keys/alice", command.name);
  const std::string public_file = command.name + ".key";
  const std::string secret_file = command.name + ".key_secret";
  for (const std::string& file : {public_file, secret_file}) {
    if (is_present(file)) throw InputError("{} exists already; choose another name, or remove it", file);
  }
  const CurveKeys keys = make_curve_keys();
  write_certificate(secret_file, keys);
  write_certificate(public_file, {keys.public_key});
  fmt::print(stderr, "Wrote {}, which is for the other side, and {}, which is for you alone.\n", public_file,
             secret_file);
  if (command.json)
    print_json({{"public_key", keys.public_key}, {"public_file", public_file}, {"secret_file", secret_file}});
}

}  // namespace troupe
