#include "ir/dtype.h"

#include <string.h>

const struct dtype_info dtype_table[DTYPE_COUNT] = {
    [DTYPE_F64] = {"f64", FAMILY_FLOAT, 64, 53, DTYPE_F64},
    [DTYPE_F32] = {"f32", FAMILY_FLOAT, 32, 24, DTYPE_F32},
    [DTYPE_BF16] = {"bf16", FAMILY_FLOAT, 16, 8, DTYPE_F32},
    [DTYPE_F16] = {"f16", FAMILY_FLOAT, 16, 11, DTYPE_F32},
    [DTYPE_F8_E4M3] = {"f8_e4m3", FAMILY_FLOAT, 8, 4, DTYPE_F32},
    [DTYPE_F8_E5M2] = {"f8_e5m2", FAMILY_FLOAT, 8, 3, DTYPE_F32},
    [DTYPE_S64] = {"s64", FAMILY_SIGNED, 64, 0, DTYPE_S64},
    [DTYPE_U64] = {"u64", FAMILY_UNSIGNED, 64, 0, DTYPE_U64},
    [DTYPE_S32] = {"s32", FAMILY_SIGNED, 32, 0, DTYPE_S32},
    [DTYPE_U32] = {"u32", FAMILY_UNSIGNED, 32, 0, DTYPE_U32},
    [DTYPE_S8] = {"s8", FAMILY_SIGNED, 8, 0, DTYPE_S32},
    [DTYPE_U8] = {"u8", FAMILY_UNSIGNED, 8, 0, DTYPE_S32},
    [DTYPE_S4] = {"s4", FAMILY_SIGNED, 4, 0, DTYPE_S32},
    [DTYPE_U4] = {"u4", FAMILY_UNSIGNED, 4, 0, DTYPE_S32},
    [DTYPE_BOOL] = {"bool", FAMILY_BOOL, 8, 0, DTYPE_BOOL},
};

bool dtype_from_name(const char *name, size_t length, enum dtype *dtype) {
    for (int i = 0; i < DTYPE_COUNT; i++) {
        const char *known = dtype_table[i].name;
        if (strlen(known) == length && memcmp(known, name, length) == 0) {
            *dtype = (enum dtype)i;
            return true;
        }
    }
    return false;
}
