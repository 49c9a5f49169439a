#include "store/index/errors.h"

#include <lmdb.h>

namespace tensorcas {

void check_index(int status) {
  if (status > 0) throw IndexUnavailable(mdb_strerror(status));
  if (status < 0) throw IndexDamaged(mdb_strerror(status));
}

void throw_damaged_page() { throw IndexDamaged("a page is damaged"); }

}  // namespace tensorcas
