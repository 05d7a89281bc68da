#include "tests/support/amx_emulator.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

static atomic_long products;

int64_t amx_emulator_products(void) {
    return products;
}

#ifdef __x86_64__

enum {
    TILES = 8,
    MAX_ROWS = 16,
    MAX_BYTES = 64,
};

enum prefix {
    NO_PREFIX,
    PREFIX_66,
    PREFIX_F3,
    PREFIX_F2,
};

enum opcode {
    CONFIGURE = 0x49,
    MOVE = 0x4b,
    BF16_PRODUCT = 0x5c,
    INT8_PRODUCT = 0x5e,
};

struct configuration {
    uint8_t palette, start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
};

static _Thread_local struct configuration shapes;
static _Thread_local uint8_t tiles[TILES][MAX_ROWS][MAX_BYTES];

struct decoded {
    enum prefix prefix;
    enum opcode opcode;
    int reg, rm, vvvv;
    bool has_memory;
    uint8_t *base;  // with the displacement
    int64_t stride; // the scaled index
    int length;
};

static void require(bool holds, const char *what) {
    if (holds)
        return;
    (void)fprintf(stderr, "AMX would fault: expected %s\n", what);
    abort();
}

static int64_t register_value(const greg_t *registers, int number) {
    static const int places[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                 REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                 REG_R12, REG_R13, REG_R14, REG_R15};
    return registers[places[number]];
}

// A three-byte VEX prefix, the opcode, ModRM, and then perhaps SIB and a displacement.
static struct decoded decode(const uint8_t *code, const greg_t *registers) {
    require(code[0] == 0xc4 && (code[1] & 0x1f) == 2 && (code[2] & 0x84) == 0, "an AMX encoding");
    int inverted = ~code[1], mod = code[4] >> 6, base = code[4] & 7;
    struct decoded op = {code[2] & 3,
                         code[3],
                         .reg = (code[4] >> 3 & 7) | (inverted >> 4 & 8),
                         .rm = base | (inverted >> 2 & 8),
                         .vvvv = ~code[2] >> 3 & 15,
                         .has_memory = mod != 3,
                         .length = 5};
    if (!op.has_memory)
        return op;
    require(base == 4 || op.opcode != MOVE, "a SIB byte");
    if (base == 4) {
        int sib = code[op.length++], index = (sib >> 3 & 7) | (inverted >> 3 & 8);
        op.stride = index == 4 ? 0 : register_value(registers, index) * (1 << (sib >> 6));
        base = sib & 7;
    }
    require(mod != 0 || base != 5, "a base register");
    int32_t displacement = mod == 1 ? (code[op.length] ^ 128) - 128 : 0;
    if (mod == 2)
        memcpy(&displacement, code + op.length, sizeof displacement);
    op.length += mod * mod;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is a register's value
    op.base = (uint8_t *)(register_value(registers, base | (inverted >> 2 & 8)) + displacement);
    return op;
}

static void configure(const uint8_t *memory) {
    static const uint8_t zeros[sizeof shapes.reserved];
    memcpy(&shapes, memory, sizeof shapes);
    memset(tiles, 0, sizeof tiles);
    require(shapes.palette == 1 && shapes.start_row == 0 &&
                memcmp(shapes.reserved, zeros, sizeof zeros) == 0,
            "palette 1, and zeros after it");
    for (int i = 0; i < 2 * TILES; i++)
        require(shapes.rows[i] <= (i < TILES ? MAX_ROWS : 0) && shapes.bytes[i] <= MAX_BYTES &&
                    !shapes.rows[i] == !shapes.bytes[i],
                "a shape that a tile can have");
}

static void require_tile(int tile) {
    require(tile < TILES && shapes.rows[tile] > 0 && shapes.bytes[tile] % 4 == 0,
            "a tile that is configured in whole words");
}

static void move_tile(struct decoded op) {
    require_tile(op.reg);
    for (int i = 0; i < shapes.rows[op.reg]; i++) {
        uint8_t *row = tiles[op.reg][i], *memory = op.base + (i * op.stride);
        bool stores = op.prefix == PREFIX_F3;
        memcpy(stores ? memory : row, stores ? row : memory, shapes.bytes[op.reg]);
    }
}

static float flushed(float x) {
    return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x;
}

static float bf16_at(const uint8_t *bytes) {
    float x = 0;
    memcpy((uint8_t *)&x + 2, bytes, 2);
    return flushed(x);
}

// The even and the odd steps are summed apart.
static void add_bf16(struct decoded op, int row, int at) {
    float halves[2] = {0}, sum = 0;
    for (int k = 0; k < shapes.bytes[op.rm]; k += 2)
        halves[k / 2 % 2] =
            flushed(fmaf(bf16_at(&tiles[op.rm][row][k]),
                         bf16_at(&tiles[op.vvvv][k / 4][at + (k % 4)]), halves[k / 2 % 2]));
    memcpy(&sum, &tiles[op.reg][row][at], sizeof sum);
    sum = flushed(flushed(sum) + flushed(halves[0] + halves[1]));
    memcpy(&tiles[op.reg][row][at], &sum, sizeof sum);
}

static void add_int8(struct decoded op, int row, int at) {
    int left_sign = op.prefix == PREFIX_F2 || op.prefix == PREFIX_F3 ? 128 : 0;
    int right_sign = op.prefix == PREFIX_F2 || op.prefix == PREFIX_66 ? 128 : 0;
    uint32_t sum = 0;
    memcpy(&sum, &tiles[op.reg][row][at], sizeof sum);
    for (int k = 0; k < shapes.bytes[op.rm]; k++)
        sum += (uint32_t)(((tiles[op.rm][row][k] ^ left_sign) - left_sign) *
                          ((tiles[op.vvvv][k / 4][at + (k % 4)] ^ right_sign) - right_sign));
    memcpy(&tiles[op.reg][row][at], &sum, sizeof sum);
}

static void multiply_tiles(struct decoded op) {
    int c = op.reg, a = op.rm, b = op.vvvv;
    require_tile(c);
    require_tile(a);
    require_tile(b);
    require(a != b && a != c && b != c, "three different tiles");
    require(shapes.rows[c] == shapes.rows[a] && shapes.bytes[c] == shapes.bytes[b] &&
                shapes.bytes[a] == 4 * shapes.rows[b],
            "shapes that agree");
    for (int row = 0; row < shapes.rows[c]; row++)
        for (int at = 0; at < shapes.bytes[c]; at += 4)
            (op.opcode == BF16_PRODUCT ? add_bf16 : add_int8)(op, row, at);
    products++;
}

static void execute(struct decoded op) {
    if (op.opcode == CONFIGURE && op.prefix == NO_PREFIX && op.has_memory) {
        configure(op.base + op.stride);
    } else if (op.opcode == CONFIGURE && op.prefix == NO_PREFIX) {
        shapes = (struct configuration){0};
    } else if (op.opcode == CONFIGURE && op.prefix == PREFIX_F2) {
        require_tile(op.reg);
        memset(tiles[op.reg], 0, sizeof tiles[op.reg]);
    } else if (op.opcode == MOVE && op.has_memory && op.prefix != NO_PREFIX) {
        move_tile(op);
    } else {
        require(!op.has_memory && (op.opcode == INT8_PRODUCT ||
                                   (op.opcode == BF16_PRODUCT && op.prefix == PREFIX_F3)),
                "an instruction of AMX-TILE, AMX-INT8 or AMX-BF16");
        multiply_tiles(op);
    }
}

static void emulate(int number, siginfo_t *info, void *context) {
    (void)number;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    struct decoded op = decode(info->si_addr, registers);
    execute(op);
    registers[REG_RIP] += op.length;
}

void amx_emulator_install(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
}

#else

void amx_emulator_install(void) {
}

#endif
