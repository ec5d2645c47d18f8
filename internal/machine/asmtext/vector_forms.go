package asmtext

const precision = "<c>.<z:f32|f64> "

// vfpForms follows sections A7.5 to A7.9 of the Armv7-A manual. Thumb has the same bits, with the condition "always".
var vfpForms = parseTable(`
	.... 1110 oDoo nnnn dddd 101z NoM0 mmmm = <o:vmla|vmls|vnmls|vnmla|vmul|vnmul|vadd|vsub|vdiv|?|vfnms|vfnma|vfma|vfms>` + precision + `<f Dd>, <f Nn>, <f Mm>
	.... 1110 1D11 iiii dddd 101z 0000 iiii = vmov` + precision + `<f Dd>, #<float i>
	.... 1110 1D11 0101 dddd 101z e100 0000 = vcmp<e:|e>` + precision + `<f Dd>, #0.0
	.... 1110 1D11 0111 dddd 1010 11M0 mmmm = vcvt<c>.f64.f32 <d Dd>, <s Mm>
	.... 1110 1D11 0111 dddd 1011 11M0 mmmm = vcvt<c>.f32.f64 <s Dd>, <d Mm>
	.... 1110 1D11 001o dddd 1010 t1M0 mmmm = vcvt<t:b|t><c>.<o:f32.f16|f16.f32> <s Dd>, <s Mm>
	.... 1110 1D11 0ooo dddd 101z o1M0 mmmm = <o:vmov|vabs|vneg|vsqrt|?|?|?|?|vcmp|vcmpe|?|?|vrintr|vrintz|vrintx>` + precision + `<f Dd>, <f Mm>
	.... 1110 1D11 1000 dddd 101z s1M0 mmmm = vcvt<c>.<z:f32|f64>.<s:u32|s32> <f Dd>, <s Mm>
	.... 1110 1D11 110s dddd 101z r1M0 mmmm = vcvt<r:r|><c>.<s:u32|s32>.<z:f32|f64> <s Dd>, <f Mm>
	.... 1110 1D11 101u dddd 101z 11j0 iiii = vcvt<c>.<z:f32|f64>.<u:s32|u32> <f Dd>, <f Dd>, #<fraction ij>
	.... 1110 1D11 111u dddd 101z 11j0 iiii = vcvt<c>.<u:s32|u32>.<z:f32|f64> <f Dd>, <f Dd>, #<fraction ij>
	.... 1101 UD0o nnnn dddd 101z iiii iiii = <o:vstr|vldr><c> <f Dd>, <offset i*4>
	.... 1100 0100 uuuu tttt 1011 00M1 mmmm = vmov<c> <d Mm>, <r t>, <r u>
	.... 1100 0101 uuuu tttt 1011 00M1 mmmm = vmov<c> <r t>, <r u>, <d Mm>
	.... 1101 0D10 1101 dddd 101z iiii iiii = vpush<c> <flist Dd>
	.... 1100 1D11 1101 dddd 101z iiii iiii = vpop<c> <flist Dd>
	.... 1100 1Dwo nnnn dddd 101z iiii iiii = <o:vstmia|vldmia><c> <r n><w:|!>, <flist Dd>
	.... 1101 0D1o nnnn dddd 101z iiii iiii = <o:vstmdb|vldmdb><c> <r n>!, <flist Dd>
	.... 1110 0000 nnnn tttt 1010 N001 0000 = vmov<c> <s Nn>, <r t>
	.... 1110 0001 nnnn tttt 1010 N001 0000 = vmov<c> <r t>, <s Nn>
	.... 1110 1111 0001 1111 1010 0001 0000 = vmrs<c> APSR_nzcv, fpscr
	.... 1110 1111 0001 tttt 1010 0001 0000 = vmrs<c> <r t>, fpscr
	.... 1110 1110 0001 tttt 1010 0001 0000 = vmsr<c> fpscr, <r t>
	.... 1110 00i0 dddd tttt 1011 D001 0000 = vmov<c>.32 <d Dd>[<u i>], <r t>
	.... 1110 00i0 dddd tttt 1011 Di11 0000 = vmov<c>.16 <d Dd>[<u i>], <r t>
	.... 1110 01i0 dddd tttt 1011 Dii1 0000 = vmov<c>.8 <d Dd>[<u i>], <r t>
	.... 1110 00i1 nnnn tttt 1011 N001 0000 = vmov<c>.32 <r t>, <d Nn>[<u i>]
	.... 1110 u0i1 nnnn tttt 1011 Ni11 0000 = vmov<c>.<u:s|u>16 <r t>, <d Nn>[<u i>]
	.... 1110 u1i1 nnnn tttt 1011 Nii1 0000 = vmov<c>.<u:s|u>8 <r t>, <d Nn>[<u i>]
	.... 1110 1zQ0 dddd tttt 1011 D0z1 0000 = vdup<c>.<z:32|16|8> <v Dd>, <r t>
	.... 1110 aaao nnnn tttt 111p bbb1 mmmm = <o:mcr|mrc><c> <u p+14>, <u a>, <r t>, cr<u n>, cr<u m>, {<u b>}
`)

const (
	size         = "<z:8|16|32|64> "
	signedSize   = "<c>.<u:s|u>" + size
	threeVectors = "<v Dd>, <v Nn>, <v Mm>"
	twoVectors   = "<v Dd>, <v Mm>"
	// A shift's size has a bit set among its highest four.
	hasSize = "<Li:?|||||||||||||||>"
)

// neonForms follows sections A7.4 and A7.7, in the ARM encoding.
var neonForms = parseTable(`
	1111 001u 0Dzz nnnn dddd 0001 NQM1 mmmm = <uz:vand|vbic|vorr|vorn|veor|vbsl|vbit|vbif><c> ` + threeVectors + `
	1111 001u 0Dzz nnnn dddd 010o NQMo mmmm = <o:vshl|vqshl|vrshl|vqrshl>` + signedSize + `<v Dd>, <v Mm>, <v Nn>
	1111 001u 0Dzz nnnn dddd 0ooo NQMo mmmm = <o:vhadd|vqadd|vrhadd|?|vhsub|vqsub|vcgt|vcge|?|?|?|?|vmax|vmin|vabd|vaba>` + signedSize + threeVectors + `
	1111 001u 0Dzz nnnn dddd 1010 NQMo mmmm = <o:vpmax|vpmin>` + signedSize + threeVectors + `
	1111 001u 0Dzz nnnn dddd 10oo NQMo mmmm = <ou:vadd.i|vsub.i|vtst.|vceq.i|vmla.i|vmls.i|vmul.i|vmul.p|?|?|?|?|vqdmulh.s|vqrdmulh.s|vpadd.i>` + size + threeVectors + `
	1111 001u 0Dz0 nnnn dddd 11oo NQMo mmmm = <ouz:?|?|?|?|vfma|vfms|?|?|vadd|vsub|vpadd|vabd|vmla|vmls|vmul|?|vceq|?|vcge|vcgt|?|?|vacge|vacgt|vmax|vmin|vpmax|vpmin|vrecps|vrsqrts><c>.f32 ` + threeVectors + `

	1111 001i 1D00 0iii dddd yyyy 0Qo1 iiii = <oy:` + immediateOperations + `> <v Dd>, #<vimm i>
	1111 001u 1Dzz z000 dddd 1010 00M1 mmmm = vmovl<c>.<u:s|u><z:?|8|16|?|32> <q Dd>, <d Mm>
	1111 001u 1Dii ijjj dddd 00oo LQM1 mmmm = ` + hasSize + `<o:vshr|vsra|vrshr|vrsra><c>.<u:s|u><size Lij> ` + twoVectors + `, #<right Lij>
	1111 0011 1Dii ijjj dddd 0100 LQM1 mmmm = ` + hasSize + `vsri<c>.<size Lij> ` + twoVectors + `, #<right Lij>
	1111 001u 1Dii ijjj dddd 01oo LQM1 mmmm = ` + hasSize + `<ou:?|?|vshl.s|vsli.|?|vqshlu.s|vqshl.s|vqshl.u><size Lij> ` + twoVectors + `, #<left Lij>
	1111 001u 1Dii ijjj dddd 100o LrM1 mmmm = ` + hasSize + `<Lour:vshrn.i|vrshrn.i|vqshrun.s|vqrshrun.s|vqshrn.s|vqrshrn.s|vqshrn.u|vqrshrn.u><double ij> <d Dd>, <q Mm>, #<right ij>
	1111 001u 1Dii ijjj dddd 1010 00M1 mmmm = ` + hasSize + `vshll<c>.<u:s|u><size ij> <q Dd>, <d Mm>, #<left ij>
	1111 001u 1D1i iiii dddd 111o 0QM1 mmmm = vcvt<c>.<ou:f32.s32|f32.u32|s32.f32|u32.f32> ` + twoVectors + `, #<fraction i>

	1111 0010 1D11 nnnn dddd iiii NQM0 mmmm = vext<c>.8 ` + threeVectors + `, #<u i>
	1111 0011 1D11 nnnn dddd 1000 NoM0 mmmm = <o:vtbl|vtbx><c>.8 <d Dd>, {<d Nn>}, <d Mm>
	1111 0011 1D11 nnnn dddd 10ll NoM0 mmmm = <o:vtbl|vtbx><c>.8 <d Dd>, {<d Nn>-<last Nn>}, <d Mm>
	1111 0011 1D11 iii1 dddd 1100 0QM0 mmmm = vdup<c>.8 <v Dd>, <d Mm>[<u i>]
	1111 0011 1D11 ii10 dddd 1100 0QM0 mmmm = vdup<c>.16 <v Dd>, <d Mm>[<u i>]
	1111 0011 1D11 i100 dddd 1100 0QM0 mmmm = vdup<c>.32 <v Dd>, <d Mm>[<u i>]
	1111 0011 1D11 0000 dddd 0101 1QM0 mmmm = vmvn<c> ` + twoVectors + `
	1111 0011 1D11 zz00 dddd 0ooo oQM0 mmmm = <o:vrev64.|vrev32.|vrev16.|?|vpaddl.s|vpaddl.u|?|?|vcls.s|vclz.i|vcnt.|?|vpadal.s|vpadal.u|vqabs.s|vqneg.s>` + size + twoVectors + `
	1111 0011 1D11 zz01 dddd 0f11 oQM0 mmmm = <o:vabs|vneg><c>.<f:s|f>` + size + twoVectors + `
	1111 0011 1D11 zz01 dddd 0foo oQM0 mmmm = <fo:vcgt.s|vcge.s|vceq.i|vcle.s|vclt.s|?|?|?|vcgt.f|vcge.f|vceq.f|vcle.f|vclt.f>` + size + twoVectors + `, #0
	1111 0011 1D11 0010 dddd 0000 0QM0 mmmm = vswp<c> ` + twoVectors + `
	1111 0011 1D11 zz10 dddd 000o oQM0 mmmm = <o:?|vtrn|vuzp|vzip><c>.` + size + twoVectors + `
	1111 0011 1D11 zz10 dddd 0010 ooM0 mmmm = <o:vmovn.i|vqmovun.s|vqmovn.s|vqmovn.u><z:16|32|64> <d Dd>, <q Mm>
	1111 0011 1D11 zz10 dddd 0011 00M0 mmmm = vshll<c>.i` + size + `<q Dd>, <d Mm>, #<z:8|16|32>
	1111 0011 1D11 1011 dddd 01oo oQM0 mmmm = <o:vrecpe.u32|vrsqrte.u32|vrecpe.f32|vrsqrte.f32|vcvt.f32.s32|vcvt.f32.u32|vcvt.s32.f32|vcvt.u32.f32> ` + twoVectors + `

	1111 001u 1Dzz nnnn dddd 00o1 N0M0 mmmm = <o:vaddw|vsubw><c>.<u:s|u><z:8|16|32> <q Dd>, <q Nn>, <d Mm>
	1111 001u 1Dzz nnnn dddd 01o0 N0M0 mmmm = <ou:vaddhn|vraddhn|vsubhn|vrsubhn><c>.i<z:16|32|64> <d Dd>, <q Nn>, <q Mm>
	1111 0010 1D00 nnnn dddd 1110 N0M0 mmmm = vmull<c>.p8 <q Dd>, <d Nn>, <d Mm>
	1111 001u 1Dzz nnnn dddd oooo N0M0 mmmm = <o:vaddl|?|vsubl|?|?|vabal|?|vabdl|vmlal|vqdmlal|vmlsl|vqdmlsl|vmull|vqdmull><c>.<u:s|u><z:8|16|32> <q Dd>, <d Nn>, <d Mm>
	1111 001u 1Dzz nnnn dddd oo1o N1M0 mmmm = <o:vmlal|vqdmlal|vmlsl|vqdmlsl|vmull|vqdmull><c>.<u:s|u><z:?|16|32> <q Dd>, <d Nn>, <scalar Mm>
	1111 001Q 1Dzz nnnn dddd oo0o N1M0 mmmm = <o:vmla.i|vmla.f|vmls.i|vmls.f|vmul.i|vmul.f|vqdmulh.s|vqrdmulh.s><z:?|16|32> <v Dd>, <v Nn>, <scalar Mm>

	1111 0100 0Do0 nnnn dddd yyyy zzaa mmmm = <o:vst|vld><y:4|4|1|2|3|3|1|1|2|2|1><c>.` + size + `<vlist Dd>, <address a>
	1111 0100 1D10 nnnn dddd 1100 zz0. mmmm = vld1<c>.` + size + `{<d Dd>[]}, <address>
	1111 0100 1D10 nnnn dddd 1100 zz1. mmmm = vld1<c>.` + size + `{<d Dd>[]-<d Dd+1>[]}, <address>
	1111 0100 1Do0 nnnn dddd 0000 iii0 mmmm = <o:vst1|vld1><c>.8 {<d Dd>[<u i>]}, <address>
	1111 0100 1Do0 nnnn dddd 0100 ii0. mmmm = <o:vst1|vld1><c>.16 {<d Dd>[<u i>]}, <address>
	1111 0100 1Do0 nnnn dddd 1000 i0.. mmmm = <o:vst1|vld1><c>.32 {<d Dd>[<u i>]}, <address>

	1111 1110 0Dcc nnnn dddd 101z N0M0 mmmm = vsel<c:eq|vs|ge|gt>.<z:f32|f64> <f Dd>, <f Nn>, <f Mm>
	1111 1110 1D00 nnnn dddd 101z NoM0 mmmm = <o:vmaxnm|vminnm>.<z:f32|f64> <f Dd>, <f Nn>, <f Mm>
	1111 1110 1D11 10oo dddd 101z 01M0 mmmm = vrint<o:a|n|p|m>.<z:f32|f64> <f Dd>, <f Mm>
	1111 1110 1D11 11oo dddd 101z s1M0 mmmm = vcvt<o:a|n|p|m>.<s:u32|s32>.<z:f32|f64> <s Dd>, <f Mm>
`)

const immediateOperations = "" +
	"vmov.i32|vorr.i32|vmov.i32|vorr.i32|vmov.i32|vorr.i32|vmov.i32|vorr.i32|vmov.i16|vorr.i16|vmov.i16|vorr.i16|vmov.i32|vmov.i32|vmov.i8|vmov.f32|" +
	"vmvn.i32|vbic.i32|vmvn.i32|vbic.i32|vmvn.i32|vbic.i32|vmvn.i32|vbic.i32|vmvn.i16|vbic.i16|vmvn.i16|vbic.i16|vmvn.i32|vmvn.i32|vmov.i64"
