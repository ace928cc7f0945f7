// The actor that owns the saves on the disk. A save is the folder SAVES/OWNER/MODEL/KIND/NAME, where OWNER is
// a digest. It holds PEFT's two files and save.json, and appears whole or not at all.
#pragma once

#include "actors/steps/front/protocol.hpp"

namespace troupe::steps::front {

class SaveStore {
 public:
  // Creates the folder, and finishes or undoes each overwrite that was cut short.
  SaveStore(Context& context, std::filesystem::path folder,
            decltype(FrontOptions::check_room) check_room = {});

  static std::string folder_name_of(const std::string& owner);

  void on(const message::Commit& commit);
  void on(const message::Fetch& fetch);
  void on(const message::FindLastSave& find);
  void on(const message::Browse& browse);
  void on(const message::Remove& remove);

 private:
  std::filesystem::path folder_of(const std::string& owner) const;
  std::filesystem::path folder_of(const std::string& owner, const SavePath& path) const;
  std::filesystem::path existing(const std::string& owner, const SavePath& path) const;

  void write(const message::Commit& commit);
  void discard(const std::filesystem::path& save);
  Weights read(const message::Fetch& fetch);
  Reply answer(const Call& call);
  reply::Saves list(const std::string& owner, const std::string& model) const;

  Context& context_;
  const std::filesystem::path folder_;
  const decltype(FrontOptions::check_room) check_room_;
};

}  // namespace troupe::steps::front
