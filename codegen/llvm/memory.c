#include "codegen/llvm/memory.h"

bool masks_are_cheap(const struct code *code, enum dtype dtype) {
    return target_has(code->target, TARGET_MASKED_MEMORY) && !is_nibble(dtype);
}

static bool can_mask(const struct code *code, enum dtype dtype) {
    return masks_are_cheap(code, dtype) ||
           (target_has(code->target, TARGET_MASKED_WORDS) && dtype_table[dtype].bits >= 32);
}

static bool is_sum(ssa x) {
    return LLVMIsAInstruction(x) && LLVMGetInstructionOpcode(x) == LLVMAdd;
}

// Takes the constants off the end of a sum, as far as they are multiples of `factor`.
static int64_t take_constant(ssa *index, int64_t factor) {
    int64_t constant = 0;
    if (!is_sum(*index) || !ssa_constant(LLVMGetOperand(*index, 1), &constant) || constant % factor)
        return 0;
    *index = LLVMGetOperand(*index, 0);
    return constant + take_constant(index, factor);
}

// Sums are built from the outermost term inwards. Adding all but the last to the pointer leaves a
// loop with only the base, index and displacement that an instruction has room for.
ssa element_address(struct code *code, LLVMTypeRef type, ssa buffer, ssa index) {
    ssa displacement = ssa_i64(code, take_constant(&index, 1));
    if (is_sum(index)) {
        buffer = ssa_advance(code, type, buffer, LLVMGetOperand(index, 0));
        index = LLVMGetOperand(index, 1);
    }
    return ssa_advance(code, type, ssa_advance(code, type, buffer, index), displacement);
}

// Of lane 0, or of the byte that holds it.
static ssa address_of(struct code *code, struct place place) {
    if (!is_nibble(place.dtype))
        return element_address(code, memory_type(code, place.dtype), place.buffer, place.first);
    int64_t bytes = take_constant(&place.first, 2) / 2;
    ssa byte = ssa_immediate(code, LLVMAShr, place.first, 1);
    return element_address(code, code->i8, place.buffer, ssa_immediate(code, LLVMAdd, byte, bytes));
}

static struct place moved(struct code *code, struct place place, int64_t distance) {
    int64_t constant = take_constant(&place.first, 1);
    place.first = ssa_add(code, place.first, ssa_i64(code, constant + distance));
    place.first_is_even &= distance % 2 == 0;
    return place;
}

static ssa offsets_of(struct code *code, struct place place) {
    return place.offsets ? place.offsets : ssa_sequence(code, code->i64, 0, place.stride);
}

static LLVMTypeRef vector_of(struct code *code, LLVMTypeRef type) {
    return LLVMVectorType(type, (unsigned)code->lanes);
}

// The masked intrinsics take their operands, then an alignment before LLVM 22, then a mask, and
// then, if they load, what the other lanes get.
static ssa call_masked(struct code *code, const char *name, LLVMTypeRef type, ssa stored,
                       ssa address, ssa mask) {
    ssa function = ssa_intrinsic(code, name, (LLVMTypeRef[]){type, LLVMTypeOf(address)}, 2);
    ssa arguments[4];
    unsigned count = 0;
    if (stored)
        arguments[count++] = stored;
    arguments[count++] = address;
    if (LLVMCountParams(function) == COUNT_OF(arguments))
        arguments[count++] = ssa_i32(code, 1);
    arguments[count++] = mask ? mask : LLVMConstAllOnes(vector_of(code, code->i1));
    if (!stored)
        arguments[count++] = LLVMConstNull(type);
    return LLVMBuildCall2(code_here(code), LLVMGlobalGetValueType(function), function, arguments,
                          count, "");
}

// How far up its byte a 4-bit element is.
static ssa nibble_shift(struct code *code, ssa index, LLVMTypeRef type) {
    ssa odd = ssa_immediate(code, LLVMAnd, ssa_resize(code, index, type, false), 1);
    return ssa_immediate(code, LLVMShl, odd, 2);
}

static ssa load_byte(struct code *code, struct place place, LLVMTypeRef type) {
    return ssa_resize(code, ssa_load(code, code->i8, address_of(code, place)), type, false);
}

static ssa load_one(struct code *code, struct place place) {
    if (!is_nibble(place.dtype))
        return ssa_load(code, memory_type(code, place.dtype), address_of(code, place));
    return ssa_binary(code, LLVMLShr, load_byte(code, place, code->i32),
                      nibble_shift(code, place.first, code->i32));
}

static void store_one(struct code *code, struct place place, ssa bits) {
    if (is_nibble(place.dtype)) {
        ssa shift = nibble_shift(code, place.first, code->i32);
        ssa old = load_byte(code, place, code->i32);
        ssa change = ssa_binary(code, LLVMXor, old, ssa_binary(code, LLVMShl, bits, shift));
        change =
            ssa_binary(code, LLVMAnd, change, ssa_binary(code, LLVMShl, ssa_i32(code, 15), shift));
        bits = ssa_resize(code, ssa_binary(code, LLVMXor, old, change), code->i8, false);
    }
    ssa_store(code, bits, address_of(code, place));
}

// Stores `bits` lane by lane, or loads if there are none.
static ssa access_lanes(struct code *code, struct place place, ssa bits) {
    struct lane_loop lanes = {.mask = place.mask, .operands = {place.offsets, bits}};
    ssa lane = lane_loop_open(code, &lanes);
    ssa offset =
        place.offsets ? lanes.operands[0] : ssa_immediate(code, LLVMMul, lane, place.stride);
    place.first = ssa_add(code, place.first, offset);
    if (bits)
        store_one(code, place, lanes.operands[1]);
    return lane_loop_close(code, &lanes, bits ? NULL : load_one(code, place));
}

// A vector from an integer that holds a 4-bit element for each lane.
static ssa spread_nibbles(struct code *code, enum dtype dtype, ssa packed) {
    enum {
        TOP_NIBBLE = 28
    };
    int64_t words[MAX_LANES], shifts[MAX_LANES];
    for (int i = 0; i < code->lanes; i++) {
        words[i] = i / 8;
        shifts[i] = INT64_C(4) * (i % 8);
    }
    ssa vector = NULL;
    if (code->lanes <= 8) {
        vector = ssa_widen(code, ssa_resize(code, packed, code->i32, false));
    } else if (code_is_avx512(code) && target_has(code->target, TARGET_BIT_FIELDS)) {
        ssa pick = ssa_intrinsic(code, "llvm.x86.avx512.pmultishift.qb.512", NULL, 0);
        ssa operands[] = {ssa_sequence(code, code->i32, 0, 4), ssa_splat(code, packed, 8)};
        return ssa_view(code, ssa_call(code, pick, operands), vector_of(code, code->i32));
    } else {
        ssa halves = ssa_view(code, packed, LLVMVectorType(code->i32, 2));
        vector = ssa_shuffle(code, halves, NULL, words, code->lanes);
    }
    ssa positions = ssa_integers(code->i32, shifts, code->lanes);
    if (dtype == DTYPE_U4)
        return ssa_binary(code, LLVMLShr, vector, positions);
    // By way of the top, so that extending the sign takes no more shifts.
    vector = ssa_binary(code, LLVMShl, vector, ssa_sub(code, ssa_i32(code, TOP_NIBBLE), positions));
    return ssa_immediate(code, LLVMAShr, vector, TOP_NIBBLE);
}

static ssa load_nibbles(struct code *code, struct place place) {
    int bits = 4 * code->lanes;
    LLVMTypeRef type = LLVMIntTypeInContext(code->llvm, (unsigned)bits);
    ssa packed = ssa_load(code, type, address_of(code, place));
    if (!place.first_is_even) {
        // The last element's byte is one more only from an odd start, and adds nothing otherwise.
        ssa shift = nibble_shift(code, place.first, type);
        ssa last = load_byte(code, moved(code, place, code->lanes - 1), type);
        last = ssa_binary(code, LLVMShl, ssa_immediate(code, LLVMShl, last, bits - 8), shift);
        packed = ssa_binary(code, LLVMOr, ssa_binary(code, LLVMLShr, packed, shift), last);
    }
    return spread_nibbles(code, place.dtype, packed);
}

static void store_nibbles(struct code *code, struct place place, ssa bits) {
    if (!place.first_is_even) {
        access_lanes(code, place, bits);
        return;
    }
    ssa pairs = ssa_view(code, ssa_immediate(code, LLVMAnd, bits, 15),
                         LLVMVectorType(code->i64, (unsigned)code->lanes / 2));
    ssa bytes = ssa_binary(code, LLVMOr, pairs, ssa_immediate(code, LLVMLShr, pairs, 28));
    ssa_store(code, ssa_resize(code, bytes, code->i8, false), address_of(code, place));
}

static bool has_one_lane(struct code *code, ssa mask) {
    int active = 0;
    for (int lane = 0; LLVMIsConstant(mask) && lane < code->lanes; lane++)
        active += !LLVMIsNull(ssa_lane(code, mask, lane));
    return active == 1;
}

static ssa access_contiguous(struct code *code, struct place place, ssa bits) {
    LLVMTypeRef type = vector_of(code, memory_type(code, place.dtype));
    // LLVM 22 turns a narrowing store of one lane into a scalar store of the wide type.
    if (place.mask && bits && has_one_lane(code, place.mask))
        return access_lanes(code, place, bits);
    if (place.mask && can_mask(code, place.dtype))
        return call_masked(code, bits ? "llvm.masked.store" : "llvm.masked.load", type, bits,
                           address_of(code, place), place.mask);
    if (place.mask && LLVMIsConstant(place.mask))
        return access_lanes(code, place, bits);
    if (place.mask) {
        struct branch branch = {.condition = ssa_all(code, place.mask), .likely = true};
        struct place whole = place;
        whole.mask = NULL;
        branch_open(code, &branch);
        branch_else(code, &branch, access_contiguous(code, whole, bits));
        return branch_close(code, &branch, access_lanes(code, place, bits));
    }

    if (!bits)
        return is_nibble(place.dtype) ? load_nibbles(code, place)
                                      : ssa_load(code, type, address_of(code, place));
    if (is_nibble(place.dtype))
        store_nibbles(code, place, bits);
    else
        ssa_store(code, bits, address_of(code, place));
    return NULL;
}

static ssa reversed(struct code *code, ssa x) {
    return x ? ssa_slice(code, x, NULL, code->lanes - 1, -1, code->lanes) : NULL;
}

// The same elements as a place of stride -1, last first.
static struct place forwards(struct code *code, struct place place) {
    place = moved(code, place, 1 - code->lanes);
    place.stride = 1;
    place.mask = reversed(code, place.mask);
    return place;
}

// A place of stride 2 lies within two contiguous vectors that begin and end where it does. Its
// lanes are the even ones of the first, and the odd ones of the second.
static ssa spread_over_half(struct code *code, ssa x, int half) {
    int64_t lanes[MAX_LANES];
    for (int i = 0; i < code->lanes; i++)
        lanes[i] = i % 2 == half ? ((half * code->lanes) + i) / 2 : code->lanes;
    return ssa_shuffle(code, x, LLVMConstNull(LLVMTypeOf(x)), lanes, code->lanes);
}

static struct place half_of(struct code *code, struct place place, int half) {
    place = moved(code, place, half ? code->lanes - 1 : 0);
    place.stride = 1;
    place.mask = place.mask ? spread_over_half(code, place.mask, half) : NULL;
    return place;
}

static ssa load_alternate(struct code *code, struct place place) {
    int64_t lanes[MAX_LANES];
    for (int i = 0; i < code->lanes; i++)
        lanes[i] = (2 * i) + (2 * i >= code->lanes);
    ssa low = access_contiguous(code, half_of(code, place, 0), NULL);
    ssa high = access_contiguous(code, half_of(code, place, 1), NULL);
    return ssa_shuffle(code, low, high, lanes, code->lanes);
}

static void store_alternate(struct code *code, struct place place, ssa bits) {
    if (!place.mask)
        place.mask = LLVMConstAllOnes(vector_of(code, code->i1));
    for (int half = 0; half < 2; half++)
        access_contiguous(code, half_of(code, place, half), spread_over_half(code, bits, half));
}

// What the target lacks, LLVM unrolls: well with no mask, but with a branch for each lane under
// one.
static ssa access_scattered(struct code *code, struct place place, ssa bits) {
    bool is_native = code_is_avx512(code) && dtype_table[place.dtype].bits >= 32;
    if (is_nibble(place.dtype) || (place.mask && !is_native))
        return access_lanes(code, place, bits);
    LLVMTypeRef type = memory_type(code, place.dtype);
    ssa addresses = ssa_advance(code, type, address_of(code, place), offsets_of(code, place));
    return call_masked(code, bits ? "llvm.masked.scatter" : "llvm.masked.gather",
                       vector_of(code, type), bits, addresses, place.mask);
}

static ssa load_for_some_lanes(struct code *code, struct place place) {
    ssa zero = LLVMConstNull(memory_type(code, place.dtype));
    struct branch branch = {.condition = ssa_any(code, place.mask)};
    branch_open(code, &branch);
    branch_else(code, &branch, load_one(code, place));
    return ssa_select(code, place.mask, branch_close(code, &branch, zero), zero);
}

void place_prefetch(struct code *code, struct place place, ssa ahead) {
    ssa bytes = ssa_immediate(
        code, LLVMAShr, ssa_immediate(code, LLVMMul, ahead, dtype_table[place.dtype].bits), 3);
    ssa_prefetch(code, ssa_advance(code, code->i8, address_of(code, place), bytes), 2);
}

void place_prefetch_pages(struct code *code, struct place place) {
    enum {
        PAGES = 4,
        GROUP = PAGES * PAGE_BYTES
    };
    ssa pointer = address_of(code, place);
    ssa address = LLVMBuildPtrToInt(code_here(code), pointer, code->i64, "");
    ssa within = ssa_immediate(code, LLVMAnd, address, GROUP - CACHE_LINE);
    ssa page =
        ssa_immediate(code, LLVMAnd, ssa_immediate(code, LLVMMul, within, PAGE_BYTES / CACHE_LINE),
                      GROUP - PAGE_BYTES);
    ssa line = ssa_immediate(code, LLVMAnd, ssa_immediate(code, LLVMUDiv, within, PAGES),
                             PAGE_BYTES - CACHE_LINE);
    ssa ahead =
        ssa_immediate(code, LLVMAdd, ssa_sub(code, ssa_add(code, page, line), within), GROUP);
    ssa_prefetch(code, ssa_advance(code, code->i8, pointer, ahead), 1);
}

ssa place_load(struct code *code, struct place place) {
    if (place.offsets)
        return access_scattered(code, place, NULL);
    if (place.stride == 0)
        return place.mask ? load_for_some_lanes(code, place) : load_one(code, place);
    if (place.stride == 1)
        return access_contiguous(code, place, NULL);
    if (place.stride == -1)
        return reversed(code, access_contiguous(code, forwards(code, place), NULL));
    if (place.stride == 2 && (!place.mask || can_mask(code, place.dtype)))
        return load_alternate(code, place);
    return access_scattered(code, place, NULL);
}

void place_store(struct code *code, struct place place, ssa bits) {
    int64_t stride = place.offsets ? INT64_MAX : place.stride;
    if (stride != 0)
        bits = ssa_widen(code, bits);
    if (stride == 0)
        store_one(code, place, bits);
    else if (stride == 1)
        access_contiguous(code, place, bits);
    else if (stride == -1)
        access_contiguous(code, forwards(code, place), reversed(code, bits));
    else if (stride == 2 && masks_are_cheap(code, place.dtype))
        store_alternate(code, place, bits);
    else
        access_scattered(code, place, bits);
}
