// The uploads under way. A file is assembled in a hidden folder, and gets its name only once it is whole and
// has its checksum. A new service begins each upload again.
#pragma once

#include <list>

#include "actors/service/sharing/client_access.hpp"
#include "actors/service/sharing/file_requests.hpp"
#include "io/hub/sha256.hpp"

namespace troupe::service {

class Uploads {
 public:
  static constexpr int64_t most_for_a_key = 16;
  static constexpr std::chrono::minutes most_idle{10};

  struct Progress {
    int64_t received = 0;  // The offset of the piece to send next.
    bool done = false;
  };

  // `target` is the piece's path, resolved and checked. `before_writing` is called when an upload begins and
  // before it ends, and may refuse it. Throws Refusal.
  Progress take(const ClientAccess& client, const std::filesystem::path& target, const UploadPiece& piece,
                const std::function<void()>& before_writing);

  // Gives up the uploads to this path or under it.
  void drop_under(const std::filesystem::path& path);

  // Gives up those that their clients have left, and any of this client's that an earlier service did.
  void drop_idle(const ClientAccess& client);

 private:
  struct Upload {
    std::filesystem::path home;
    std::filesystem::path target;
    int64_t size = 0;
    std::string sha256;
    // Without it, `file` is the target, and the pieces are only compared with that.
    std::unique_ptr<TemporaryFolder> staging;
    std::optional<File> file;
    Sha256 hash;
    int64_t received = 0;
    std::chrono::steady_clock::time_point last_piece;
  };

  Upload begin(const ClientAccess& client, const std::filesystem::path& target,
               const UploadPiece& piece) const;
  static void append(Upload& upload, const UploadPiece& piece);
  static void finish(Upload& upload, const UploadPiece& piece);
  int64_t count_of(const ClientAccess& client) const;

  std::list<Upload> uploads_;
};

}  // namespace troupe::service
