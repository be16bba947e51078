/* Reads the input of a product. */

vec4 normed_quad(context here, address row, vec2 measures, int quad) {
    const vec4 x = quad_of(row, quad, args.width);
    if (args.norm.kind == NORM_NONE) return x;
    const vec4 y = (x - measures.x) * measures.y * quad_of(args.norm.gain, quad, args.width);
    return args.norm.bias != 0 ? y + quad_of(args.norm.bias, quad, args.width) : y;
}
