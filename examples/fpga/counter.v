// An 8-bit counter with a synchronous reset.
module counter (
    input clock,
    input reset,
    output reg [7:0] count
);
  always @(posedge clock) count <= reset ? 8'd0 : count + 8'd1;
endmodule
