// The actor that moves files to and from clients, a piece at a time. Its handler blocks on the disk.
#pragma once

#include <mutex>
#include <set>

#include "actors/address.hpp"
#include "actors/service/sharing/confinement.hpp"
#include "actors/service/sharing/uploads.hpp"
#include "actors/service/store/database.hpp"
#include "actors/service/store/job_record.hpp"

namespace troupe::service {

namespace message {

struct FileFrame {
  Asker asker;
  RequestFrame frame;
};

}  // namespace message

class FileServer {
 public:
  static constexpr int64_t most_waiting = 128;
  static constexpr int64_t most_waiting_for_a_key = 16;

  FileServer(const std::filesystem::path& database, const Confinement& confinement, Responder& responder)
      : database_(database, Database::Mode::read), confinement_(confinement), responder_(responder) {}

  // For the gateway's thread. Passes the frame on unread, or throws Refusal.
  void admit(const Asker& asker, RequestFrame frame);

  void on(message::FileFrame request);

  // The server spawns the actor at this address.
  Address<message::FileFrame> self;

 private:
  // Each of these throws Refusal.
  Json answer(const Asker& asker, const UploadPiece& piece);
  Json answer(const Asker& asker, const FileListRequest& request);
  Json answer(const Asker& asker, const DownloadPiece& piece);
  Json answer(const Asker& asker, const FileRemoval& removal);
  const ClientAccess& client_of(const Asker& asker);
  std::filesystem::path own_path(const Asker& asker, const std::string& path);
  std::filesystem::path model_folder(const Asker& asker, int64_t job_id);
  bool holds_model_of(const JobRecord& job);
  void check_no_job_writes(const Asker& asker, const std::filesystem::path& real);

  Database database_;
  const Confinement& confinement_;
  Responder& responder_;
  std::map<std::string, ClientAccess> clients_;
  Uploads uploads_;
  std::map<int64_t, std::string> marked_logs_;  // By job: the revision of the log that had its model's mark.

  std::mutex waiting_mutex_;
  std::multiset<std::optional<std::string>> waiting_;  // The key of each request in the mailbox.
};

}  // namespace troupe::service
