// Runs a list of oneDNN primitives. A loop in Python would add a tenth to a small layer's time.
struct argument {
    int role;
    void *memory;
};

struct step {
    void *primitive;
    int count;
    struct argument arguments[4];
};

typedef int execute_function(void *primitive, void *stream, int count, const struct argument *);

int execute(execute_function *function, void *stream, const struct step *steps, int count);

int execute(execute_function *function, void *stream, const struct step *steps, int count) {
    int status = 0;
    for (int i = 0; i < count && status == 0; i++)
        status = function(steps[i].primitive, stream, steps[i].count, steps[i].arguments);
    return status;
}
