gradfuse 1

input q: f32[2, 4, 256, 32]
input k: f32[2, 4, 256, 32]
input v: f32[2, 4, 256, 32]
input decay: f32[4] role positive    # learned, one for each head

# A score function that gradfuse has never seen: scores are squashed into (-8, 8), and each head
# discounts keys by the logarithm of their distance, at a rate of its own.
def squash(x, limit) = x / (1 + abs(x) / limit)

def discount(scores, rate):
    distance = abs(positions(shape(scores), -2) - positions(shape(scores), -1))
    return scores - reshape(rate, [-1, 1, 1]) * log(1 + f32(distance))

scores = discount(squash(matmul(q, k, transpose_b=true) / sqrt(32), 8), decay)
output o = matmul(softmax(causal(scores)), v)
