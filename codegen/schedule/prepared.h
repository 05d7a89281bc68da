// Which of the values that preparing steps store must outlive them.
#pragma once

#include "codegen/schedule/lower.h"

// Makes a temporary of each prepared storage that no other step reads, such as a merged weight once
// it is packed.
void demote_unread_storages(struct memory *memory);
