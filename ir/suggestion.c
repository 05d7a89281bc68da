#include "ir/suggestion.h"

#include <string.h>

enum {
    LONGEST_NAME = 48,
    LETTERS_PER_EDIT = 3,
    MOST_EDITS = 2,
};

// A name in lower case and without its underscores, since those are most often what is wrong.
struct letters {
    char at[LONGEST_NAME];
    int count;
};

static struct letters letters_of(const char *name, size_t length) {
    struct letters letters = {0};
    for (size_t i = 0; i < length; i++)
        if (name[i] != '_')
            letters.at[letters.count++] =
                (char)(name[i] >= 'A' && name[i] <= 'Z' ? name[i] - 'A' + 'a' : name[i]);
    return letters;
}

static int least(int a, int b) {
    return a < b ? a : b;
}

// An edit adds, drops or changes a letter, or swaps two neighbours.
static int edit_distance(const struct letters *a, const struct letters *b) {
    int edits[LONGEST_NAME + 1][LONGEST_NAME + 1];
    for (int i = 0; i <= a->count; i++) {
        for (int j = 0; j <= b->count; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = i + j;
                continue;
            }
            edits[i][j] = least(least(edits[i - 1][j], edits[i][j - 1]) + 1,
                                edits[i - 1][j - 1] + (a->at[i - 1] != b->at[j - 1]));
            if (i > 1 && j > 1 && a->at[i - 1] == b->at[j - 2] && a->at[i - 2] == b->at[j - 1])
                edits[i][j] = least(edits[i][j], edits[i - 2][j - 2] + 1);
        }
    }
    return edits[a->count][b->count];
}

static void consider(const void *key, size_t length, void *data) {
    struct suggestion *suggestion = data;
    const char *name = key;
    size_t given_length = strlen(suggestion->given);
    // What starts with an underscore is a helper, and no name to send anyone to.
    if (length == 0 || length > LONGEST_NAME || given_length > LONGEST_NAME ||
        (name[0] == '_' && suggestion->given[0] != '_') ||
        (length == given_length && memcmp(name, suggestion->given, length) == 0))
        return;
    struct letters given = letters_of(suggestion->given, given_length);
    struct letters known = letters_of(name, length);
    int distance = edit_distance(&given, &known);
    if (distance <= least(given.count / LETTERS_PER_EDIT, MOST_EDITS) &&
        (!suggestion->best || distance < suggestion->distance))
        *suggestion = (struct suggestion){suggestion->given, name, length, distance};
}

void suggest(struct suggestion *suggestion, const char *name) {
    consider(name, strlen(name), suggestion);
}

void suggest_keys(struct suggestion *suggestion, const struct table *names) {
    table_visit_keys(names, consider, suggestion);
}

const char *suggestion_text(struct context *context, const struct suggestion *suggestion) {
    return suggestion->best ? formatted(context, " (did you mean `%.*s`?)", (int)suggestion->length,
                                        suggestion->best)
                            : "";
}
